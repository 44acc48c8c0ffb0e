import pytest
import torch

from dualview.datasets import read_dataset
from dualview.imaging.region import locate_region
from dualview.imaging.resample import normalize, resample
from dualview.models.checkpoints import load_checkpoint
from dualview_testing import tiny
from dualview_training.augmentation.transforms import Augmentation
from dualview_training.config import TrainingConfig
from dualview_training.data.loader import BatchDataset
from dualview_training.engine.forward import TrainingForward
from dualview_training.objectives.losses import compute_loss_terms


@pytest.fixture
def model_and_batch(shapes):
    network = load_checkpoint(tiny.CHECKPOINT)
    batch = BatchDataset(read_dataset(shapes), network.spec, 0, Augmentation())[
        [(0, 0), (0, 25), (0, 50)]
    ]
    return TrainingForward(network, torch.device("cpu"), Augmentation()), batch


def test_gradients_reach_every_parameter(model_and_batch):
    model, batch = model_and_batch
    sum(
        compute_loss_terms(*model.train()(batch), batch.labels, TrainingConfig()).values()
    ).backward()
    reached = {name for name, p in model.network.named_parameters() if p.grad.abs().sum() > 0}
    assert reached == dict(model.network.named_parameters()).keys()
    assert {"global_head.weight", "local_head.weight", "enhancement"} <= reached


@torch.no_grad()
def test_training_crop_matches_inference(model_and_batch):
    model, batch = model_and_batch
    (global_view, local_view), spec = model.eval()(batch), model.network.spec
    frame = batch.split_frames()[0].numpy()
    box = locate_region(
        global_view.attention[0].numpy(), (0, 0, frame.shape[1], frame.shape[0]), spec.region
    )
    pixels = torch.from_numpy(normalize([resample(frame, box, 64)], spec.input))
    assert frame.shape[1] > 64
    torch.testing.assert_close(local_view.logits[:1], model.network.forward_local(pixels).logits)
