import pytest
import torch

from dualview_export.quantization.scales import LayerScales, search_scales


def test_smoothing_and_search_reduce_error_of_min_max_scales_on_outliers():
    torch.manual_seed(0)
    inputs, weight = torch.randn(512, 64), torch.randn(32, 64)
    inputs[:, 5] *= 80
    weight[:, 5] /= 80
    min_max = LayerScales("int8", float(inputs.abs().max() / 127), None)
    searched = search_scales(inputs, inputs.abs().amax(0), weight, "int8", can_smooth=True)
    errors = [
        (s.simulate_matmul(inputs, weight) - inputs @ weight.T).norm() for s in (min_max, searched)
    ]
    assert errors[1] < errors[0] / 10


@pytest.mark.parametrize("seed", range(4))
def test_one_outlier_activation_does_not_determine_smoothing(seed):
    """As in a ViT's middle block, one channel of a few tokens is 100 times the others."""
    torch.manual_seed(seed)
    inputs, weight = (
        torch.nn.functional.gelu(torch.randn(512, 256) - 1),
        0.06 * torch.randn(64, 256),
    )
    inputs[:40, 0], weight[0, 0] = 200 + 4 * torch.randn(40), 2.6
    scales = search_scales(inputs, inputs.abs().amax(0), weight, "int8", can_smooth=True)
    expected = inputs[40:] @ weight.T
    assert (scales.simulate_matmul(inputs[40:], weight) - expected).norm() < 0.35 * expected.norm()
