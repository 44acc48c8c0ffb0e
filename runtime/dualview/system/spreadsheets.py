"""Encoding and escaping of CSV files for spreadsheet applications."""

ENCODING = "utf-8-sig"  # Excel needs the byte-order mark to read UTF-8
FORMULA_PREFIXES = "=", "+", "-", "@", "\t", "\r"


def escape_formula(cell: object) -> object:
    """Prefix a string with an apostrophe if a spreadsheet would evaluate it as a formula."""
    is_formula = isinstance(cell, str) and cell.startswith(FORMULA_PREFIXES)
    return f"'{cell}" if is_formula else cell
