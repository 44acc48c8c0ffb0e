import numpy as np
import pytest

from dualview.inference.backends.onnx_runtime import OnnxNetworks
from dualview.inference.backends.pytorch.backend import TorchNetworks
from dualview.models.checkpoints import load_checkpoint
from dualview_testing import tiny

pytestmark = pytest.mark.slow

PIXELS = np.random.default_rng(0).normal(size=(5, 3, 64, 64)).astype(np.float32)


@pytest.mark.parametrize("view", ["global", "local"])
def test_cpu_graphs_match_pytorch_at_any_batch_size(get_bundle, view):
    networks = OnnxNetworks({view: get_bundle("fp16").get_graph(view, "cpu")})
    size = get_bundle("fp16").manifest.spec.get_input_format(view).size
    for pixels in (PIXELS[:1, :, :size, :size], PIXELS[..., :size, :size]):
        expected = TorchNetworks(load_checkpoint(tiny.CHECKPOINT))(view, pixels)
        for actual, expected_output in zip(networks(view, pixels), expected, strict=True):
            np.testing.assert_allclose(actual, expected_output, atol=1e-4)
