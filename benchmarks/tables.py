"""Format Markdown tables, and write them into the docs between named markers."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
MAIN_PAGE = "benchmarks.md"
CAMERAS_PAGE = "benchmarks-cameras.md"
TRAINING_PAGE = "benchmarks-training.md"


def format_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def publish_table(
    name: str,
    header: Sequence[str],
    rows: Sequence[Sequence[object]],
    note: str,
    page: str = MAIN_PAGE,
) -> None:
    """Print a table and its note, and write them into `page` after `<!-- name -->`.

    They replace everything up to the next `<!-- end -->`.
    """
    text = f"{format_table(header, rows)}\n\n{note}"
    print(text, flush=True)
    pattern = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    path = DOCS_DIRECTORY / page
    path.write_text(pattern.sub(lambda _: f"{text}\n", path.read_text(), count=1))


def format_status(is_target_met: bool) -> str:
    return "met" if is_target_met else "**missed**"


def format_paired_difference(is_correct: np.ndarray, is_baseline_correct: np.ndarray) -> str:
    """Format the accuracy difference in points, with a 95% confidence interval paired by image."""
    differences = 100 * (is_correct.astype(float) - is_baseline_correct)
    half_width = 1.96 * differences.std(ddof=1) / np.sqrt(len(differences))
    return f"{differences.mean():+.1f} ± {half_width:.1f}"
