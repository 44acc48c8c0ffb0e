"""Box geometry."""

from dualview.imaging.boxes import compute_iou


def test_compute_iou():
    assert compute_iou((0, 0, 2, 2), (1, 0, 3, 2)) == 1 / 3
    assert compute_iou((0, 0, 1, 1), (5, 5, 6, 6)) == 0
