"""The JSON bodies of the /v1 endpoints, from which the OpenAPI document is generated."""

import unicodedata
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StrictBool, field_validator, model_validator

from dualview.formats.snapshot_directory import encode_label

MAX_FILE_NAME_BYTES = 255
IsoTime = Annotated[str, Field(description="ISO 8601, with a UTC offset.")]
Label = Annotated[str | None, Field(description="The class name, or null for unknown.")]
BoxCorners = Annotated[list[int], Field(description="x0, y0, x1, y1 in pixels.")]


class ErrorReply(BaseModel):
    error: str


def describe_errors(**descriptions: str) -> dict[int | str, dict[str, Any]]:
    """Return a route's `responses`, from arguments such as `status_404="No such visit."`."""
    descriptions = {"status_422": "A parameter is invalid.", **descriptions}
    return {
        name.removeprefix("status_"): {"model": ErrorReply, "description": description}
        for name, description in descriptions.items()
    }


class CandidateReply(BaseModel):
    label: str
    class_id: int
    confidence: float


class ResultReply(BaseModel):
    """The fields of `dv-run --json`."""

    source: str | None = Field(description="The uploaded file's name, if it has one.")
    frame: int
    time: None
    label: Label
    class_id: int | None
    confidence: float
    top: list[CandidateReply]
    views: int = Field(description="2 if the local view was used, else 1.")
    box: BoxCorners | None = Field(description="The local view's crop.")
    looks: int = Field(description="The number of forward passes.")
    subjects: list[object]
    latency_ms: float


class ClassifyReply(BaseModel):
    results: list[ResultReply] = Field(description="One for the image, or one for each box.")


class VisitReply(BaseModel):
    id: int
    time: IsoTime = Field(description="A live visit's start, or when a file was processed.")
    source: str
    live: bool
    start: float | None = Field(description="Unix time if live, else seconds into the video.")
    end: float | None
    finished: bool
    label: Label = Field(description="The label after any correction, or null for unknown.")
    display_label: str
    reviewed: bool = Field(description="Whether a user has confirmed or corrected the label.")
    predicted_label: Label
    class_id: int | None = Field(description="The index of predicted_label in its model.")
    confidence: float = Field(description="The probability of the model's top class.")
    top: list[CandidateReply]
    box: BoxCorners
    model: str = Field(description="The model's path, @ and the start of its checksum.")


class VisitListReply(BaseModel):
    visits: list[VisitReply]
    next_cursor: str | None = Field(description="The `cursor` of the next page, if there is one.")


class LabelReply(BaseModel):
    label: Label
    display_label: str


class LabelListReply(BaseModel):
    labels: list[LabelReply]


class LabelCount(LabelReply):
    count: int


class SourceCount(BaseModel):
    source: str
    count: int


class HourCount(BaseModel):
    time: IsoTime
    count: int


class CountsReply(BaseModel):
    total: int
    labels: list[LabelCount]
    sources: list[SourceCount]
    hours: list[HourCount] = Field(description="The hours that have visits, counted from `since`.")


class CorrectionRequest(BaseModel):
    """Omitted fields are unchanged."""

    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"label": "Wren"}]})

    label: str | None = Field(None, description="A known or new class, or null for unknown.")
    reviewed: StrictBool | None = Field(
        None, description="True confirms the label, and false restores the model's."
    )
    deleted: StrictBool | None = Field(None, description="False restores a deleted visit.")

    @field_validator("label")
    @classmethod
    def validate_label(cls, label: str | None) -> str | None:
        if label is None:
            return None
        if not label.strip() or any(unicodedata.category(each) in ("Cc", "Cs") for each in label):
            raise ValueError("it must not be blank or contain control characters")
        if len(encode_label(label).encode()) > MAX_FILE_NAME_BYTES:
            raise ValueError(f"it exceeds a directory name's {MAX_FILE_NAME_BYTES} bytes")
        return label

    @model_validator(mode="after")
    def check_consistency(self) -> "CorrectionRequest":
        if not self.model_fields_set:
            raise ValueError("set at least one of label, reviewed and deleted")
        if "label" in self.model_fields_set and self.reviewed is False:
            raise ValueError("reviewed=false restores the model's label, so omit label")
        return self
