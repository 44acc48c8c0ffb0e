"""The checkpoint schema. It does not import torch, so the runtime can identify checkpoints."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, model_validator

from dualview.formats.artifact import ArtifactIndex
from dualview.formats.fingerprints import SeenImages
from dualview.formats.spec import ModelSpec, Record

WEIGHTS = "model.safetensors"
Scalar = bool | int | float | str | None
# (block index, fraction of all patches that token pruning keeps after that block's attention)
PruningStages = tuple[tuple[int, Annotated[float, Field(gt=0, le=1)]], ...]


class EncoderArchitecture(Record):
    """The arguments that rebuild a timm encoder."""

    timm_name: Annotated[str, Field(pattern=r"^[a-z0-9_]+$")]
    timm_args: dict[str, Scalar] = {}


class Architecture(EncoderArchitecture):
    """The arguments that rebuild the network. The inherited fields describe the global encoder."""

    filtering: PruningStages = ()  # token pruning in the global view
    local_filtering: PruningStages = ()
    enhancement: bool = True
    local_encoder: EncoderArchitecture | None = None  # None: both views share the global encoder


class DataSource(Record):
    """The arguments that a data set was read with, so that a later run can read it again."""

    data: str
    held_out: tuple[str, ...] = ()  # the validation images
    level: Annotated[int, Field(ge=1)] | Literal["last"] | None = None
    group: str | None = None
    detections: str | None = None  # the file whose boxes cropped the images

    @property
    def detections_path(self) -> Path | None:
        return Path(self.detections) if self.detections else None


class TrainingRecord(Record):
    """The data, settings and results of the training run. The field names are stored keys."""

    data: str
    held_out: tuple[str, ...]  # the validation images
    figures: dict[str, float]  # validation metrics
    recipe: dict[str, Scalar]  # the fields of `TrainingConfig`
    seen_images: SeenImages | None = None
    level: Annotated[int, Field(ge=1)] | Literal["last"] | None = None
    group: str | None = None
    detections: str | None = None
    earlier: tuple[DataSource, ...] = ()  # the data of ancestor runs (`--from`), newest first

    @property
    def all_sources(self) -> tuple[DataSource, ...]:
        current = DataSource(**{name: getattr(self, name) for name in DataSource.model_fields})
        return current, *self.earlier


class CheckpointConfig(ArtifactIndex):
    """The index of a checkpoint. The field names are keys of `config.json`."""

    KIND = "checkpoint"
    FILENAME = "config.json"
    VERSION = 4

    architecture: Architecture
    training: TrainingRecord | None = None
    spec: ModelSpec

    @model_validator(mode="after")
    def check_weights_entry(self) -> "CheckpointConfig":
        if WEIGHTS not in self.files:
            raise ValueError(f"files lacks {WEIGHTS}")
        return self
