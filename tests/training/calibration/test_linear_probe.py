import torch

from dualview_training.calibration.linear_probe import fit_linear_probe

GENERATOR = torch.Generator().manual_seed(0)
LABELS = torch.arange(3).repeat(60)
EMBEDDINGS = 1.5 * torch.eye(8)[LABELS] + torch.randn(len(LABELS), 8, generator=GENERATOR)


def test_probabilities_do_not_depend_on_the_offset_or_scale_of_the_embeddings():
    transformed = 40 * EMBEDDINGS + 100
    expected, actual = (
        fit_linear_probe(rows, LABELS, torch.zeros(3))(rows).softmax(1)
        for rows in (EMBEDDINGS, transformed)
    )
    assert (expected.argmax(1) == LABELS).float().mean() > 0.7
    torch.testing.assert_close(actual, expected, atol=0.01, rtol=0)


def test_log_priors_cancel_the_class_frequencies():
    labels = torch.tensor([0] * 90 + [1] * 10)
    head = fit_linear_probe(torch.zeros(100, 4), labels, torch.tensor([1.8, 0.2]).log())
    torch.testing.assert_close(head(torch.zeros(1, 4)).softmax(1), torch.full((1, 2), 0.5))
