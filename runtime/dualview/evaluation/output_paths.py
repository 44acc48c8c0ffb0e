"""Protection against overwriting files that `dv-eval` did not write."""

from pathlib import Path

from dualview.errors import DualViewError
from dualview.evaluation.csv_output import CLASS_HEADINGS, IMAGE_HEADINGS

SIGNATURES = {
    "report": "<title>dualview evaluation</title>",
    "csv": ",".join(IMAGE_HEADINGS),
    "confusion": ",".join(CLASS_HEADINGS),
}


def check_replaceable(path: Path, option: str) -> None:
    """Raise `DualViewError` unless `path` is absent, empty, or an earlier output of `--option`."""
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            header = file.read(512)
        if not header or SIGNATURES[option].encode() in header:
            return
    raise DualViewError(f"{path} exists and is not a dualview report; choose another --{option}")
