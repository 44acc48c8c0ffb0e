"""The model specification, which both checkpoints and bundles store."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from dualview.arrays import Box
from dualview.imaging.region import RegionRule
from dualview.imaging.resample import InputFormat
from dualview_plugins.layout import MAX_GRID

Framing = Literal["whole", "center"]
View = Literal["global", "local"]


class Record(BaseModel):
    """Base of the schemas that are stored on disk."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ModelSpec(Record):
    """A model's labels, preprocessing and decision parameters. The field names are stored keys.

    Attributes:
        name: The backbone's name, or the names of both backbones.
        labels: The class labels, in the order of the logits.
        input: The input size and normalisation of the local view, and by default of both views.
        global_size: The global view's side in pixels, if a shared encoder runs it at a smaller one.
        global_input: The global view's size and normalisation, if each view has its own encoder.
        grid: The number of patches along each side of the global view.
        framing: Whether the global view is the whole frame or a centre crop.
        center_fraction: The fraction of the side that a centre crop keeps.
        center_square: Whether a centre crop is square, or has the frame's aspect ratio.
        region: The parameters that convert the attention map to the local view's box.
        threshold: The confidence below which a sample is escalated to the local view.
        local_weight: The local view's weight in the fused probabilities.
        dual_view: Whether the model has a local view.
        open_set: Whether the graphs output a distance for out-of-distribution detection.
    """

    name: str
    labels: Annotated[tuple[str, ...], Field(min_length=1)]
    input: InputFormat
    global_size: Annotated[int, Field(ge=1)] | None = None
    global_input: InputFormat | None = None
    grid: Annotated[int, Field(ge=1, le=MAX_GRID)]
    framing: Framing = "whole"
    center_fraction: Annotated[float, Field(ge=0.01, le=1)] = 0.9
    center_square: bool = True
    region: RegionRule = RegionRule()
    threshold: Annotated[float, Field(ge=0, le=1)] = 0.6
    local_weight: Annotated[float, Field(ge=0, le=1)] = 0.5
    dual_view: bool = True
    open_set: bool = False

    @model_validator(mode="after")
    def check_global_size(self) -> "ModelSpec":
        if self.global_size and self.global_input:
            raise ValueError("global_size and global_input cannot both be set")
        if (self.global_size or 0) > self.input.size:
            raise ValueError(f"global_size {self.global_size} exceeds input.size {self.input.size}")
        return self

    def get_input_format(self, view: View) -> InputFormat:
        if view == "local":
            return self.input
        return self.global_input or replace(self.input, size=self.global_size or self.input.size)

    @property
    def max_input_size(self) -> int:
        """The side of the larger view, in pixels."""
        return max(self.input.size, self.get_input_format("global").size)

    def get_output_names(self, view: View) -> list[str]:
        """Return the output names of the graph for `view`, in order."""
        names = ["logits"]
        if view == "global" and self.dual_view:
            names.append("attention")
        if self.open_set:
            names.append("distance")
        return names

    @property
    def views(self) -> tuple[View, ...]:
        return ("global", "local") if self.dual_view else ("global",)

    def copy_with(self, **changes: object) -> "ModelSpec":
        """Return a validated copy with `changes` applied. None keeps the current value."""
        overrides = {name: value for name, value in changes.items() if value is not None}
        return ModelSpec.model_validate({**dict(self), **overrides})

    def compute_framed_roi(self, roi: Box) -> Box:
        """Return the global view's box within `roi`, in frame coordinates."""
        left, top, right, bottom = roi
        x0, y0, x1, y1 = self.compute_global_box(right - left, bottom - top)
        return left + x0, top + y0, left + x1, top + y1

    def compute_global_box(self, width: int, height: int) -> Box:
        """Return the box of a `width` x `height` frame that the global view covers."""
        if self.framing == "whole":
            return 0, 0, width, height
        # Match timm, which resizes to whole pixels and then crops: one pixel can change a label.
        size = self.get_input_format("global").size
        spans = []
        shorter_side = int(size / self.center_fraction)
        for extent in (width, height):
            resized = (
                shorter_side * extent // min(width, height) if self.center_square else shorter_side
            )
            start = round((resized - size) / 2)
            low = min(round(start * extent / resized), extent - 1)
            spans.append((low, max(round((start + size) * extent / resized), low + 1)))
        (x0, x1), (y0, y1) = spans
        return x0, y0, x1, y1
