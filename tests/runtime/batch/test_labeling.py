"""The fusion of a sequence's frames."""

import pytest

from dualview.batch.labeling import fuse_scores
from dualview.batch.records import Scores


def create_scores(class_id, distance):
    return Scores(class_ids=[class_id, 1 - class_id], probabilities=[0.8, 0.2], distance=distance)


def test_majority_outvotes_the_best_frame():
    fused = fuse_scores([create_scores(0, 0.6), create_scores(1, 0.7), create_scores(1, 0.7)])
    assert fused.class_ids[0] == 1 and sum(fused.probabilities) == pytest.approx(1)


def test_one_frame_of_ten_does_not_label_an_unknown_object():
    rejected = create_scores(1, 1.4)
    assert not fuse_scores([create_scores(0, 0.9), *[rejected] * 9]).in_distribution
    assert fuse_scores([create_scores(0, 0.9), rejected, rejected]).in_distribution
