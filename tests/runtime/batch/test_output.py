"""Parquet and MegaDetector's JSON as outputs, and that JSON as an input."""

import json
from pathlib import Path

import pyarrow.parquet

from dualview_testing.fake_backend import draw_discs
from dualview_testing.traps import BACKGROUND, read_rows, write_clip, write_detections, write_still

TWO_DISCS = draw_discs(BACKGROUND, ("red", 48, 70, 20), ("blue", 192, 70, 20))
RED_BOX, BLUE_BOX = [0.1, 0.35, 0.2, 0.3], [0.7, 0.35, 0.2, 0.3]


def read_labeled_boxes(path):
    """Return each file's failure, or the (category, label) of each of its boxes."""
    document = json.loads(Path(path).read_text())
    labels = document["classification_categories"]
    return {
        image["file"]: image.get("failure")
        or [
            (box["category"], labels.get(box.get("classifications", [[None]])[0][0]))
            for box in image["detections"]
        ]
        for image in document["images"]
    }


def test_formats_share_one_state_and_agree(run_batch, cards):
    run_batch("cards")
    assert "0 to classify" in run_batch("cards", "--out", "out.parquet").stderr
    assert read_rows("out.csv") == [
        {name: "" if value is None else str(value) for name, value in row.items()}
        for row in pyarrow.parquet.read_table("out.parquet").to_pylist()
    ]
    run_batch("cards", "--out", "out.json")
    red, unknown = [("1", "red")], [("1", None)]
    assert list(read_labeled_boxes("out.json").values()) == [[], [], red, red, [], unknown, []]
    run_batch("cards", "--detections", "out.json", "--out", "again.csv")
    assert [row["label"] for row in read_rows("again.csv")] == [
        row["label"] for row in read_rows("out.csv")
    ]


def test_detector_boxes_are_classified_and_preserved(run_batch):
    for name in ("two", "person", "faint", "failed", "unlisted"):
        write_still(f"cards/{name}.jpg", TWO_DISCS)
    boxes = {
        "two.jpg": [("1", 0.9, RED_BOX), ("1", 0.8, BLUE_BOX)],
        "person.jpg": [("2", 0.9, RED_BOX)],
        "faint.jpg": [("1", 0.1, RED_BOX)],
        "failed.jpg": "Failure image access",
    }
    write_detections("md.json", boxes)
    options = "cards", "--detections", "md.json"
    run_batch(*options, "--out", "out.json")
    assert read_labeled_boxes("out.json") == {
        "failed.jpg": "the detector failed: Failure image access",
        "faint.jpg": [("1", None)],
        "person.jpg": [("2", None)],
        "two.jpg": [("1", "red"), ("1", "blue")],
        "unlisted.jpg": "not listed in --detections",
    }
    first_box = json.loads(Path("out.json").read_text())["images"][3]["detections"][0]
    assert (first_box["conf"], first_box["bbox"]) == (0.9, RED_BOX)
    write_detections("md.json", boxes | {"failed.jpg": [], "unlisted.jpg": [("1", 1, BLUE_BOX)]})
    assert "5 files, 2 to classify" in run_batch(*options).stderr
    statuses = [row["status"] for row in read_rows("out.csv")]
    assert statuses == ["empty", "empty", "unknown", "labeled", "labeled"]
    write_detections("md.json", {"elsewhere.jpg": []})
    assert "lists none of the files" in run_batch(*options).stderr
    assert "must be different files" in run_batch(*options, "--out", "md.json").stderr


def test_clip_boxes_are_classified_in_their_frames(run_batch):
    for name in ("a", "b"):
        write_clip(f"cards/{name}.mp4", [BACKGROUND, BACKGROUND, TWO_DISCS])
    Path("cards/bad.mp4").touch()
    boxes = {"a.mp4": [("1", 0.9, BLUE_BOX, 2)], "b.mp4": [("1", 0.9, BLUE_BOX, 7)], "bad.mp4": []}
    write_detections("md.json", boxes)
    run_batch("cards", "--detections", "md.json", "--out", "out.json")
    assert read_labeled_boxes("out.json")["a.mp4"] == [("1", "blue")]
    valid, too_short, bad = json.loads(Path("out.json").read_text())["images"]
    assert (valid["frame_rate"], valid["frames_processed"]) == (5, [2])
    assert valid["detections"][0]["frame_number"] == 2
    assert "beyond its last frame" in too_short["failure"]
    assert (bad["detections"], bad["frame_rate"], bad["frames_processed"]) == (None, -1, [])
