"""The HTML report's list of images, and its size limit."""

import json
import re
from pathlib import Path

import pytest

from dualview.evaluation import gallery, report
from dualview.evaluation.intervals import compute_wilson_interval
from dualview_testing.evaluation import create_sample_result, run_dv_eval


def test_entries_are_classified_and_most_confident_first():
    results = [
        create_sample_result("a", "a"),
        create_sample_result("a", "b", 0.6),
        create_sample_result("a", "b", 0.7, global_prediction="a"),
        create_sample_result("a", "a", 0.8, global_prediction="b"),
    ]
    others = [create_sample_result("", "a", 0.9), create_sample_result("", "a", unknown=True)]
    kinds = [entry.kind for entry in gallery.select_entries(results, others, 0)]
    assert kinds == ["other", "corrected", "regressed", "mistake"]


def test_every_pair_gets_a_thumbnail_before_any_gets_a_second():
    pairs = [("a", "b", 0.9), ("a", "b", 0.8), ("b", "a", 0.4)]
    entries = gallery.select_entries([create_sample_result(*pair) for pair in pairs], [], 0)
    assert gallery.rank_for_thumbnails(entries) == [0, 2, 1]


def test_size_limit_bounds_the_thumbnails_and_not_the_list(shapes, monkeypatch):
    Path("data").mkdir()
    Path("data/green").symlink_to(shapes / "red")
    monkeypatch.setattr(report, "MAX_REPORT_BYTES", 60_000)
    run_dv_eval("data", "--report", "report.html")
    page = Path("report.html").read_bytes()
    data, thumbnails = map(json.loads, re.findall(rb'application/json" id="\w+">(.*?)</', page))
    assert len(page) <= 60_000 and 0 < len(thumbnails) < 20
    assert sorted(row[1] for row in data["entries"]) == [f"green/{n:03}.png" for n in range(20)]


def test_wilson_interval_matches_published_values():
    assert compute_wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert compute_wilson_interval(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
