"""The hyperparameters of a training run."""

import math
from dataclasses import dataclass
from typing import Literal

from dualview.formats.lookup import DEFAULT_MODEL

MIN_EPOCHS = 8
MAX_EPOCHS = 60
MIN_STEPS = 250  # zero-initialised heads need about this many, however small the data set is
GLOBAL_SIZE_FRACTION = 6 / 7
SEPARATE_GLOBAL_SIZE = 192  # rounded to whole patches; the default with a separate local encoder
LOCAL_WEIGHT = 0.7  # in the fused probabilities; the local view is the more accurate
BACKBONE_LR = 4e-5
CROP_SENSITIVE_BACKBONE_LR = 1e-4  # at twice this rate, ViT-Ti loses its pretrained features
LOCAL_BACKBONE_LR = 1e-5  # of a separate local encoder, which is larger and starts from a probe
BATCH_SIZE = 32
SMALL_BATCH_SIZE = 16  # a small data set reaches MIN_STEPS by smaller batches as well as epochs
MAX_GRADIENT_NORM = 1.0
INCREMENTAL_EPOCH_FRACTION = 0.5  # with `--from`
AUGMENTATION_FIELDS = "flips", "crop", "camera", "rotation"
ARCHITECTURE_FIELDS = (
    *("backbone", "local_backbone", "size", "global_size"),
    *("single_view", "filtering", "enhancement"),
)
SHARED_ENCODER_FIELDS = "enhancement", "contrastive", "distillation"
Flips = Literal["auto", "none", "horizontal", "vertical", "both"]


@dataclass(frozen=True)
class TrainingConfig:
    """The settings that determine a run's result.

    The field names are stored in checkpoints (`training.recipe`) and in the resume state, and
    `--from` and `--resume` read them. An augmentation field that is None takes the parent
    checkpoint's value, or else is left to the invariance test.

    Attributes:
        backbone: A timm model name, `hf-hub:OWNER/NAME` or a model directory.
        size: The input side of the local view, or of a single-view model, in pixels.
        global_size: The input side of the global view in pixels. None is `GLOBAL_SIZE_FRACTION`
            of `size`, or `SEPARATE_GLOBAL_SIZE` with a `local_backbone`, in whole patches.
        epochs: None selects it from the data set's size.
        batch_size: The total over all processes. None selects it from the data set's size.
        backbone_lr: The encoder's peak learning rate. None leaves it to the augmentation policy.
        head_lr: The peak learning rate of the parameters that are not pretrained.
        weight_decay: AdamW's weight decay, applied to weight matrices only.
        warmup: The fraction of the steps over which the learning rate rises linearly.
        seed: Seeds the validation split, the batch order and augmentation.
        single_view: Whether to train a standard ViT, without a local view.
        filtering: Whether to use token pruning.
        enhancement: Whether to train the local view's feature enhancement.
        contrastive: Whether to add the contrastive loss.
        distillation: Whether to add the distillation loss.
        flips: The directions of random flips.
        crop: The minimum fraction of each side that a random crop keeps. 1 disables cropping.
        camera: Whether to use exposure jitter, degradation and zoom-out.
        rotation: The maximum rotation in degrees. The invariance test never enables it.
        parent: The SHA-256 of the weights that `--from` starts from.
        local_backbone: The local view's own encoder, named as `backbone` is. None shares
            `backbone`. With one, `enhancement`, `contrastive` and `distillation` have no effect.
    """

    backbone: str = DEFAULT_MODEL
    size: int = 224
    global_size: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    backbone_lr: float | None = None
    head_lr: float = 2e-3
    weight_decay: float = 0.05
    warmup: float = 0.1
    seed: int = 0
    single_view: bool = False
    filtering: bool = True
    enhancement: bool = True
    contrastive: bool = True
    distillation: bool = True
    flips: Flips | None = None
    crop: float | None = None
    camera: bool | None = None
    rotation: float | None = None
    parent: str | None = None
    local_backbone: str | None = None

    def select_batch_size(self, image_count: int) -> int:
        is_small = MIN_EPOCHS * image_count < MIN_STEPS * BATCH_SIZE
        return min(self.batch_size or (SMALL_BATCH_SIZE if is_small else BATCH_SIZE), image_count)

    def select_epoch_count(self, steps_per_epoch: int) -> int:
        if self.epochs:
            return self.epochs
        epoch_count = min(max(MIN_EPOCHS, math.ceil(MIN_STEPS / steps_per_epoch)), MAX_EPOCHS)
        return math.ceil(INCREMENTAL_EPOCH_FRACTION * epoch_count) if self.parent else epoch_count

    def compute_lr_factor(self, step: int, total_steps: int) -> float:
        """Return the fraction of the peak learning rate: linear warm-up, then cosine decay."""
        warmup_steps = max(1, round(self.warmup * total_steps))
        if step < warmup_steps:
            return (step + 1) / warmup_steps
        return 0.5 * (1 + math.cos(math.pi * (step - warmup_steps) / (total_steps - warmup_steps)))
