"""Resolution of `env:VARIABLE` and `@FILE`, which keep secrets off the command line.

Error messages never include a resolved value.
"""

import os
import re
from pathlib import Path

from dualview.errors import DataError, get_first_line

VARIABLE = re.compile(r"env:(\w+)")


def strip_quotes(text: str) -> str:
    quoted = re.fullmatch(r"""(["'])(.*)\1""", text, re.DOTALL)
    return quoted[2] if quoted else text


def read_variable(name: str) -> str:
    """Return the unquoted value of the environment variable `name`.

    Raises:
        ValueError: The variable is unset or blank.
    """
    if not (value := os.environ.get(name, "").strip()):
        raise ValueError(f"the environment variable {name} is not set")
    return strip_quotes(value)


def read_entries(path: str) -> dict[int, str]:
    """Return the values in a text file by line number, without blank lines and comments."""
    from dualview.system.text import read_text  # slow to import, and rarely needed

    lines = enumerate(map(str.strip, read_text(Path(path).expanduser()).splitlines()), 1)
    return {number: strip_quotes(line) for number, line in lines if line and line[0] != "#"}


def resolve_value(text: str) -> str:
    """Return the value that `env:VARIABLE` or `@FILE` refers to, or else `text` itself.

    Raises:
        ValueError: The variable is unset, or the file is unreadable or does not have exactly
            one entry.
    """
    if text.startswith("@"):
        try:
            entries = list(read_entries(text[1:]).values())
        except (OSError, DataError) as error:
            raise ValueError(f"cannot read {text}: {get_first_line(error)}") from None
        if len(entries) != 1:
            raise ValueError(f"{text} must hold 1 value, but holds {len(entries)}")
        text = entries[0]
    variable = VARIABLE.fullmatch(text)
    return read_variable(variable[1]) if variable else text
