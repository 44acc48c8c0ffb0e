from pathlib import Path

import pytest
import torch

from dualview.datasets import Sample
from dualview_training.augmentation.invariance_test import (
    assign_folds,
    compute_separations,
)


def test_separation_is_concordant_minus_discordant_pair_fraction():
    scores = torch.tensor([[3.0, 0], [1, 0], [0, 0], [2, 0], [-1, 0]])
    separations = compute_separations(scores, torch.tensor([0, 0, 1, 1, 1]))
    assert separations[0, 1] == separations[1, 0] == pytest.approx((5 - 1) / 6)


def test_group_stays_in_one_fold():
    folds = assign_folds([Sample(Path(str(n)), "a", group=str(n % 3)) for n in range(9)])
    assert folds[:3].tolist() * 3 == folds.tolist() and len(folds.unique()) == 3
