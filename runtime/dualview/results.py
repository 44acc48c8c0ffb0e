"""The result types of the public API."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from dualview.arrays import Box, Floats, Pixels, fuse, softmax

if TYPE_CHECKING:
    from dualview.imaging.lazy_image import LazyImage


class Candidate(NamedTuple):
    """One entry of a top-k list.

    Attributes:
        label: The class name.
        class_id: The class's index in `Classifier.labels`.
        confidence: The class's probability, from 0 to 1.
    """

    label: str
    class_id: int
    confidence: float


class Sighting(NamedTuple):
    """One tracked object in one frame.

    Attributes:
        id: The `Visit.id` of the object's visit.
        label: The class name, or None if the object is unknown.
        class_id: The class's index in `Classifier.labels`, or None if `label` is None.
        confidence: The probability of the most likely class, from 0 to 1.
        box: The object's x0, y0, x1, y1 in frame pixels.
    """

    id: int
    label: str | None
    class_id: int | None
    confidence: float
    box: Box


@dataclass(frozen=True, slots=True)
class Result:
    """The classification of one frame. It remains valid after later calls to the classifier.

    Attributes:
        label: The class name, or None if the input is out of distribution or `confidence` is below
            `min_confidence`.
        class_id: The class's index in `Classifier.labels`, or None if `label` is None.
        confidence: The probability of the most likely class, from 0 to 1.
        top: The `top_k` most likely classes in descending order, even if `label` is None.
        views: 1 if only the global view was used, and 2 if the local view was used too.
        box: The local view's x0, y0, x1, y1 in frame pixels, or None if `views` is 1.
        latency_ms: The processing time in milliseconds, shared by the frames of a batch.
        source: The name of the source, or None outside a stream.
        frame: The frame's index in its source.
        time: Seconds from the start of a video, Unix time for a live source, or None for a still
            image.
        picture: The lazily decoded frame behind `image`, or None outside a stream.
        looks: The number of forward passes that were run for this frame.
        subjects: The objects that are tracked in this frame, if the source is tracked.
    """

    label: str | None
    class_id: int | None
    confidence: float
    top: tuple[Candidate, ...]
    views: int
    box: Box | None
    latency_ms: float
    source: str | None = None
    frame: int = 0
    time: float | None = None
    picture: "LazyImage | None" = field(default=None, repr=False, compare=False)
    looks: int = 1
    subjects: tuple[Sighting, ...] = ()

    @property
    def image(self) -> Pixels | None:
        """The frame in BGR, converted on first access, or None outside a stream."""
        return self.picture.get_pixels() if self.picture else None

    def to_json(self) -> dict[str, Any]:
        """Return the JSON-serialisable dictionary that `dv-run --json` prints."""
        return {
            "source": self.source,
            "frame": self.frame,
            "time": self.time,
            "label": self.label,
            "class_id": self.class_id,
            "confidence": self.confidence,
            "top": [candidate._asdict() for candidate in self.top],
            "views": self.views,
            "box": None if self.box is None else list(self.box),
            "looks": self.looks,
            "subjects": [
                {**sighting._asdict(), "box": list(sighting.box)} for sighting in self.subjects
            ],
            "latency_ms": round(self.latency_ms, 3),
        }


@dataclass(frozen=True, slots=True)
class Visit:
    """One object's presence in a source, from its first frame to its last.

    A still image produces one visit, whose `start` and `end` are None.

    Attributes:
        source: The name of the source.
        id: The visit's identifier, which `Sighting.id` refers to.
        label: The class name, or None if the object is unknown.
        class_id: The class's index in `Classifier.labels`, or None if `label` is None.
        confidence: The probability of the most likely class, from 0 to 1.
        top: The `top_k` most likely classes in descending order.
        start: The time of the first observation in seconds, on the clock of `Result.time`.
        end: The time of the last observation, on the same clock.
        box: The object's x0, y0, x1, y1 in frame pixels, in its best frame.
        picture: The lazily decoded crop behind `image`.
        finished: False for an update on a visit in progress, from `Stream.visits(early=True)`.
        model: The `Classifier.model_id` of the model that labelled the visit.
    """

    source: str
    id: int
    label: str | None
    class_id: int | None
    confidence: float
    top: tuple[Candidate, ...]
    start: float | None
    end: float | None
    box: Box
    picture: "LazyImage" = field(repr=False, compare=False)
    finished: bool = True
    model: str = field(default="", compare=False)

    @property
    def image(self) -> Pixels:
        """A BGR crop of `box` with a margin around it."""
        return self.picture.get_pixels()

    def to_json(self) -> dict[str, Any]:
        """Return the JSON-serialisable dictionary that `dv-run --visits --json` prints."""
        return {
            "source": self.source,
            "id": self.id,
            "label": self.label,
            "class_id": self.class_id,
            "confidence": self.confidence,
            "top": [candidate._asdict() for candidate in self.top],
            "start": self.start,
            "end": self.end,
            "box": list(self.box),
        }


@dataclass(frozen=True, slots=True)
class Inspection:
    """A result with the raw outputs of both views, whether or not the frame was escalated.

    The local view's attributes, `attention` and `box` are None for a single-view model. The
    distances are None for a model without out-of-distribution (OOD) detection.

    Attributes:
        result: The result that `Classifier.predict` returns for the frame.
        global_logits: The global view's logits, one per class.
        local_logits: The local view's logits, one per class.
        attention: The G x G attention map over the global view.
        box: The local view's x0, y0, x1, y1 in frame pixels.
        local_weight: The local view's weight in `fused`, from 0 to 1.
        global_distance: The global view's OOD distance. A value above 1 is out of distribution.
        local_distance: The local view's OOD distance, on the same scale.
    """

    result: Result
    global_logits: Floats
    local_logits: Floats | None = None
    attention: Floats | None = None
    box: Box | None = None
    local_weight: float = 0.5
    global_distance: float | None = None
    local_distance: float | None = None

    def fused(self) -> Floats:
        """Return the weighted mean of the two views' class probabilities."""
        global_view = softmax(self.global_logits)
        if self.local_logits is None:
            return global_view
        return fuse(global_view, softmax(self.local_logits), self.local_weight)
