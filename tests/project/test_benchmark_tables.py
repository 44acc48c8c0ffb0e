from pathlib import Path

import numpy as np
import pytest

from benchmarks import tables
from benchmarks.measurement import Measurement
from benchmarks.speedup import build_speedup_rows


def test_publish_table_replaces_only_its_marked_section(monkeypatch):
    remainder = "<!-- end -->\nprose\n<!-- b -->\nkept\n<!-- end -->\n"
    Path("page.md").write_text(f"<!-- a -->\n{remainder}")
    monkeypatch.setattr(tables, "DOCS_DIRECTORY", Path())
    for value in (1, 2):
        tables.publish_table("a", ["x"], [[value]], "note", "page.md")
        expected = f"<!-- a -->\n| x |\n| --- |\n| {value} |\n\nnote\n{remainder}"
        assert Path("page.md").read_text() == expected


def create_measurement(model, correct_count, ms_per_frame, precision="fp32"):
    return Measurement(model, precision, np.arange(1000) < correct_count, ms_per_frame)


@pytest.mark.parametrize(
    ("correct_count", "expected"),
    [
        (885, ["ViT 224", "1.5x", "2x **missed**", "1.5x, ViT 224"]),
        (886, ["ConvNeXt 160", "2.0x", "2x met", "4.0x, ViT 448"]),
        (906, ["ViT 448", "over 4.0x", "2x met", "over 4.0x, ViT 448"]),
    ],
)
def test_speedup_uses_fastest_baseline_of_equal_accuracy_and_precision(correct_count, expected):
    measurements = [
        create_measurement("dual", correct_count, 10),
        create_measurement("ViT 224", 880, 15),
        create_measurement("ConvNeXt 160", 890, 20),
        create_measurement("ViT 448", 900, 40),
        create_measurement("ViT 448", 910, 1, "int8"),
    ]
    ((_, baseline, _, *speedups),) = build_speedup_rows(measurements, {"dual": 2})
    assert [baseline, *speedups] == expected
