"""The search for small objects."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dualview.imaging.boxes import compute_intersection
from dualview.inference.search import build_tiles
from dualview_testing.fake_backend import create_fake_classifier, draw_background, draw_discs

EMPTY = draw_background()


def contains(box, x, y):
    return box[0] <= x < box[2] and box[1] <= y < box[3]


@pytest.mark.parametrize(
    ("radius", "min_passes", "max_passes"), [(90, 1, 1), (12, 3, 8), (4, 12, 30)]
)
def test_a_smaller_object_is_found_with_more_forward_passes(radius, min_passes, max_passes):
    batches = []
    result = create_fake_classifier(batches=batches)(draw_discs(EMPTY, ("green", 500, 120, radius)))
    assert result.label == "green" and min_passes <= result.looks <= max_passes
    assert result.looks == sum(size for _, size in batches)
    assert result.box is None or contains(result.box, 500, 120)


def test_batched_searches_match_individual_searches():
    discs = [("red", 50, 50, 4), ("blue", 300, 200, 90), ("green", 600, 300, 12)]
    frames = [*(draw_discs(EMPTY, disc) for disc in discs), EMPTY]
    classifier = create_fake_classifier()
    batched = classifier.predict(frames)
    assert [result.label for result in batched] == ["red", "blue", "green", None]
    for others in (
        map(classifier, frames),
        (inspection.result for inspection in classifier.inspect(frames)),
    ):
        assert [(r.top, r.box, r.looks) for r in others] == [
            (r.top, r.box, r.looks) for r in batched
        ]


def test_search_is_skipped_for_small_frames_closed_set_and_threshold_zero():
    assert create_fake_classifier()(EMPTY[:70, :90]).looks == 2  # too small to zoom into
    assert create_fake_classifier(closed_set=True)(EMPTY).looks == 2
    without_escalation = create_fake_classifier(threshold=0)(EMPTY)
    assert (without_escalation.label, without_escalation.looks) == (None, 1)


@given(st.integers(200, 9000), st.floats(0.25, 4))
def test_tiles_cover_the_view(height, aspect):
    view = 3, 5, 3 + round(height * aspect), 5 + height
    tiles = build_tiles(view)
    assert all(compute_intersection(tile, view) == tile for tile in tiles)
    points = np.random.default_rng(0).integers(view[:2], view[2:], (20, 2))
    assert all(any(contains(tile, *point) for tile in tiles) for point in points)
