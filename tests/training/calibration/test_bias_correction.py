import pytest
import torch

from dualview.models.checkpoints import load_checkpoint
from dualview_testing import tiny
from dualview_training.calibration.bias_correction import correct_class_bias
from dualview_training.engine.validation import ViewOutputs


def test_bias_towards_the_majority_class_is_corrected():
    torch.manual_seed(0)
    labels = torch.arange(3).repeat(200)
    priors = torch.tensor([20.0, 1, 1]).log()
    logits = torch.randn(600, 3) + torch.eye(3)[labels] + 0.5 * priors
    network = load_checkpoint(tiny.CHECKPOINT)
    before = network.local_head.bias.detach().clone()
    shift = correct_class_bias(network, ViewOutputs(600, [logits] * 2, [], labels, 0.5), priors)
    assert shift == pytest.approx(0.5, abs=0.11)
    torch.testing.assert_close(network.local_head.bias, before - shift * priors)
