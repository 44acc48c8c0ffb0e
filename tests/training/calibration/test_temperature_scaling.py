import pytest
import torch

from dualview_training.calibration.temperature_scaling import fit_temperature


def test_temperature_corrects_overconfidence():
    torch.manual_seed(0)
    logits = 2 * torch.randn(5000, 10)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert fit_temperature(3 * logits, labels, 5000) == pytest.approx(3, rel=0.08)


def test_error_free_set_does_not_give_full_confidence():
    logits = 8 * torch.eye(4).repeat(5, 1)
    confidence = (logits / fit_temperature(logits, logits.argmax(1), 20)).softmax(1).max()
    assert 0.9 < confidence < 0.99
