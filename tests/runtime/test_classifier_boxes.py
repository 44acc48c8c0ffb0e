"""`Classifier.predict_boxes`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dualview
from dualview.imaging.boxes import clip_box_to_frame, compute_area, compute_intersection, expand_box
from dualview_testing.fake_backend import create_fake_classifier, draw_background, draw_discs

EMPTY = draw_background()


def contains(box, x, y):
    return box[0] <= x < box[2] and box[1] <= y < box[3]


def test_boxes_are_batched_and_results_use_frame_coordinates():
    discs = [("red", 10, 10, 14), ("blue", 300, 200, 20), ("unknown", 600, 300, 20)]
    frame = draw_discs(EMPTY, *discs)
    boxes = np.array([(x - r - 0.5, y - r, x + r, y + r + 0.25) for _, x, y, r in discs])
    batches = []
    classifier = create_fake_classifier(batches=batches, threshold=1)
    results = classifier.predict_boxes(frame, boxes)
    assert [result.label for result in results] == ["red", "blue", None]
    assert batches == [("global", 3), ("local", 3)] and contains(results[1].box, 300, 200)
    assert [r.label for r in classifier.predict_boxes(frame, [*boxes[:2]] * 5)] == [
        "red",
        "blue",
    ] * 5
    assert classifier.predict_boxes(frame, np.empty((0, 4))) == []


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ((1, 2, 3), "four numbers"),
        (7, "four numbers"),
        ((50, 0, 10, 10), "x0 < x1"),
        ((0, 0, np.nan, 10), "x0 < x1"),
        ((0.1, 0.2, 0.6, 0.9), "give it in pixels"),
        ((700, 0, 800, 10), "outside the 640 x 360 frame"),
    ],
)
def test_an_invalid_box_is_reported_with_its_index(box, message):
    with pytest.raises(dualview.FrameError, match=f"box 1 is .*{message}"):
        create_fake_classifier().predict_boxes(EMPTY, [(0, 0, 9, 9), box])


@given(st.floats(-50, 630), st.floats(-50, 350), st.floats(52, 1e9), st.floats(52, 900))
def test_an_expanded_box_contains_the_box_and_is_inside_the_frame(x, y, width, height):
    box = clip_box_to_frame((x, y, x + width, y + height), 640, 360, "box")
    view = expand_box(box, (0, 0, 640, 360))
    assert compute_area(box) and compute_intersection(box, view) == box
    assert compute_intersection(view, (0, 0, 640, 360)) == view
