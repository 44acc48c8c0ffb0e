"""The `Classifier` class, the main object of the public API."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

from dualview.decoding.interface import DECODER_NAMES, DecoderName
from dualview.errors import DualViewError, FrameError, SourceError, require_range
from dualview.formats.spec import ModelSpec
from dualview.imaging.boxes import clip_box_to_frame, expand_box
from dualview.imaging.frames import Color, Frame, describe_frame
from dualview.inference.backends.base import Backend, BackendInfo
from dualview.inference.batching import DynamicBatcher
from dualview.inference.cascade import Cascade
from dualview.inference.decision import EscalationRateLimiter
from dualview.inference.prediction import (
    FrameRequest,
    Postprocessor,
    Prediction,
    RoiRequest,
    SearchMode,
)
from dualview.inference.profiling import profile_views
from dualview.results import Inspection, Result
from dualview.streaming.processors import ProcessorConfig
from dualview.streaming.sources import Source, SourceLike, SourceOptions, parse_sources
from dualview.streaming.sources.decoders import select_hardware_decoding
from dualview.streaming.sources.mask import MaskLike, parse_masks
from dualview.streaming.sources.roi import RoiLike, map_to_source_names, parse_rois
from dualview.streaming.stream import Stream, StreamModel
from dualview.streaming.tracking.task import TASKS, Task

BATCHES_PER_CHUNK = 32  # the lock is released after this many, so that other threads can run


class Classifier:
    """A loaded model. Create one with `dualview.load`.

    It is thread-safe: a lock serialises inference. Use it as a context manager or call `close` to
    release its resources. After that, inference raises `DualViewError`.

    Attributes:
        model: The path or name that the model was loaded from.
        model_id: `model` and, for a bundle or checkpoint, `@` and the start of its checksum.
        spec: The model's labels, input format and decision parameters.
        info: The `backend`, `device` and `precision` in use.
        max_batch: The maximum number of views in one forward pass.
        closed_set: True if out-of-distribution detection is disabled or the model has none.
    """

    def __init__(
        self, model: str, backend: Backend, min_confidence: float = 0.0, model_id: str = ""
    ) -> None:
        self.model = model
        self.model_id = model_id or model
        self.spec: ModelSpec = backend.config.spec
        self.info: BackendInfo = backend.info
        self.max_batch = backend.config.max_batch
        self.closed_set = backend.config.closed_set or not self.spec.open_set
        self._cascade = Cascade(backend)
        self._min_confidence = min_confidence
        self._lock = threading.Lock()
        self._batcher: DynamicBatcher | None = None
        self._streams: weakref.WeakSet[Stream] = weakref.WeakSet()
        # A finaliser also runs at exit, before CUDA is unloaded, so GPU memory can still be freed.
        self._close_backend = weakref.finalize(self, backend.close)

    @property
    def labels(self) -> tuple[str, ...]:
        """The class names, indexed by class ID."""
        return self.spec.labels

    @property
    def batch_capacity(self) -> int:
        """The number of frames that keep the backend busy: `max_batch` for each batch in flight."""
        return self.max_batch * self._cascade.backend.slot_count

    def enable_dynamic_batching(self) -> None:
        """Let the concurrent calls of several threads, including streams, share batches.

        A call's frames may then be read on another caller's thread.
        """
        self._batcher = self._batcher or DynamicBatcher(self.batch_capacity)

    def __call__(
        self,
        frame: Any,
        *,
        color: Color = "bgr",
        cuda_stream: int | None = None,
        min_confidence: float | None = None,
    ) -> Result:
        """Classify one frame.

        Args:
            frame: A uint8 NumPy array, or any library's CUDA or DLPack array, of shape (H, W, 3),
                (H, W, 4), (H, W, 1) or (H, W). An NV12 frame is (H * 3 / 2, W).
            color: The pixel format: "bgr", "rgb", "bgra", "rgba", "gray", "nv12" or an `Nv12`.
            cuda_stream: The handle of the CUDA stream that produces a GPU frame. The frame is read
                after the work queued on it. The default is the array's own stream.
            min_confidence: The probability, from 0 to 1, below which the label is None. The default
                is the value passed to `load`.

        Raises:
            FrameError: `frame` has an unsupported type, shape or device, or `color` is invalid.
            BackendError: The GPU failed, or the network's output is not finite.
            ValueError: `min_confidence` is out of range.
        """
        postprocessor = self._create_postprocessor(min_confidence)
        (prediction,) = self._run_cascade(
            [self._build_still_request(describe_frame(frame, color, cuda_stream))]
        )
        return postprocessor.build_result(prediction)

    def predict(
        self,
        frames: Iterable[Any],
        *,
        color: Color = "bgr",
        cuda_stream: int | None = None,
        min_confidence: float | None = None,
    ) -> list[Result]:
        """Classify any number of frames, of any sizes.

        The keyword arguments and exceptions are those of `__call__`.

        Args:
            frames: The frames. A list, tuple, deque or array is batched. Any other iterable is
                processed one frame at a time, because it may reuse one buffer.

        Returns:
            One result per frame, in input order.
        """
        postprocessor = self._create_postprocessor(min_confidence)
        chunks = self._split_into_chunks(frames, color, cuda_stream)
        return [
            postprocessor.build_result(prediction)
            for chunk in chunks
            for prediction in self._run_cascade(chunk)
        ]

    def predict_boxes(
        self,
        frame: Any,
        boxes: Iterable[Any],
        *,
        color: Color = "bgr",
        cuda_stream: int | None = None,
        min_confidence: float | None = None,
    ) -> list[Result]:
        """Classify regions of one frame, such as a detector's boxes.

        `frame`, the keyword arguments and the other exceptions are those of `__call__`.

        Args:
            boxes: A list or array of x0, y0, x1, y1 in frame pixels. Coordinates may be floats.
                Each box is clipped to the frame and expanded by a margin of context.

        Returns:
            One result per box, in input order. `Result.box` is in frame pixels.

        Raises:
            FrameError: A box is not four finite numbers, is inverted or is outside the frame.
        """
        postprocessor = self._create_postprocessor(min_confidence)
        descriptor = describe_frame(frame, color, cuda_stream)
        size = descriptor.width, descriptor.height
        # Convert in one call: reading a GPU array element by element synchronises every time.
        box_list = boxes.tolist() if hasattr(boxes, "tolist") else boxes
        rois = [
            RoiRequest(expand_box(clip_box_to_frame(box, *size, f"box {index}"), (0, 0, *size)))
            for index, box in enumerate(box_list)
        ]
        return list(
            map(
                postprocessor.build_result,
                self._run_cascade([FrameRequest(descriptor, rois)] if rois else []),
            )
        )

    def inspect(
        self, frames: Iterable[Any], *, color: Color = "bgr", cuda_stream: int | None = None
    ) -> list[Inspection]:
        """Classify frames, always running both views, and return the raw outputs too.

        The arguments and exceptions are those of `predict`.

        Returns:
            One inspection per frame, in input order.
        """
        inspections = []
        for chunk in self._split_into_chunks(frames, color, cuda_stream):
            with self._acquire_cascade() as cascade:
                inspections += cascade.inspect(chunk, self._create_postprocessor(None))
        return inspections

    def classify_rois(self, requests: Sequence[FrameRequest]) -> list[Prediction]:
        """Return one raw prediction per ROI of each request. It is not part of the public API."""
        return self._run_cascade([request for request in requests if request.rois])

    def stream(
        self,
        sources: SourceLike | Iterable[SourceLike | Source | SourceError],
        *,
        every_frame: bool = False,
        smooth: float = 0.0,
        min_confidence: float | Mapping[str | None, float] | None = None,
        roi: RoiLike | None = None,
        mask: MaskLike | None = None,
        max_escalation: float | None = None,
        resolution: tuple[int, int] | None = None,
        fps: float | None = None,
        timeout: float = SourceOptions.timeout,
        on_error: Callable[[SourceError], None] | None = None,
        wait_for_cameras: bool = False,
        task: Task = "auto",
        decoder: DecoderName = "auto",
    ) -> Stream:
        """Classify the frames of cameras, videos and image files.

        Inference runs on the thread that iterates over the stream.

        Args:
            sources: One source or an iterable of them. A source is a camera index, a URL, a
                GStreamer pipeline, a video or image file, a directory or a glob pattern.
            every_frame: Classify every frame in full. By default, motion detection and object
                tracking select the regions of cameras and videos to classify.
            smooth: The time constant in seconds for averaging predictions; 0 disables it.
            min_confidence: The probability, from 0 to 1, below which the label is None, or a
                dictionary of them by source name. The default is the value passed to `load`.
            roi: The region of interest as x0, y0, x1, y1, in pixels or as fractions of the frame,
                or a dictionary of regions by source name.
            mask: An image whose black pixels are ignored, as a path or an array, or a dictionary
                of them by source name. It is stretched to the size of the whole frame.
            max_escalation: The maximum fraction of frames, from 0 to 1, that run the local view.
                None sets no limit.
            resolution: The width and height in pixels to request from cameras.
            fps: The maximum frame rate in frames per second. None sets no limit.
            timeout: Seconds to wait for data from a live source.
            on_error: Called with the error of each source that fails. By default errors are logged,
                and iteration raises the first one after all other sources have ended.
            wait_for_cameras: Keep retrying a local camera that fails before its first frame. By
                default that is an error.
            task: Whether a visit is a tracked object ("objects") or a state of the whole frame
                ("scene"). "auto" infers it for each source.
            decoder: Whether video is decoded in software ("cpu") or in NVIDIA hardware ("nvdec").
                "auto" uses the hardware on a Jetson or with a GPU backend, if it accepts the video.

        Returns:
            A stream that yields one `Result` per frame. See also its `visits` and `events`.

        Raises:
            ValueError: An argument is out of range, or `roi` or `mask` is invalid.
        """
        require_range("smooth", smooth, 0, 3600)
        require_range("max_escalation", max_escalation or 0, 0, 1)
        require_range("timeout", timeout, 0.01, 3600)
        require_range("fps", 1 if fps is None else fps, 0.01, 10_000)
        if task not in TASKS:
            raise ValueError(f"task is {task!r}; it must be one of {', '.join(TASKS)}")
        if decoder not in DECODER_NAMES:
            raise ValueError(
                f"decoder is {decoder!r}; it must be one of {', '.join(DECODER_NAMES)}"
            )
        for side in resolution or ():
            require_range("resolution", side, 1, 99_999)
        source_list = [sources] if isinstance(sources, int | str | os.PathLike) else sources
        parsed_sources = parse_sources(source_list)
        names = [
            source.name if isinstance(source, Source) else source.source
            for source in parsed_sources
        ]
        source_options = SourceOptions(
            resolution,
            fps,
            timeout,
            parse_rois(roi, names),
            # A GPU converts YUV planes in its resampling kernel.
            defer_conversion=not every_frame or self.info.device != "cpu",
            # A GPU selects the crop on the device, so it needs the full-resolution frame.
            view_size=self.spec.max_input_size if self.info.device == "cpu" else None,
            masks=parse_masks(mask, names),
            wait_for_cameras=wait_for_cameras,
            hardware=select_hardware_decoding(decoder, self.info.device, parsed_sources),
        )
        min_confidences = map_to_source_names("min_confidence", min_confidence, names)
        for value in min_confidences.values():
            require_range("min_confidence", value, 0, 1)
        processor_config = ProcessorConfig(
            self.spec,
            self._create_postprocessor(min_confidences.get(None)),
            self.closed_set,
            every_frame,
            smooth,
            max_escalation,
            task,
        )
        stream = Stream(
            self._create_stream_model(),
            self.batch_capacity,
            parsed_sources,
            source_options,
            processor_config,
            on_error,
            min_confidences,
        )
        self._streams.add(stream)
        return stream

    def adopt_streams(self, previous: "Classifier") -> None:
        """Switch the streams of `previous` to this model, without reconnecting their sources.

        Open visits end, and objects that are still present start new ones. Any thread may call it.
        """
        for stream in list(previous._streams):  # noqa: SLF001 (the same class)
            stream.replace_model(self._create_stream_model())
            previous._streams.discard(stream)  # noqa: SLF001
            self._streams.add(stream)

    def profile(
        self, frames: Iterable[Any], *, color: Color = "bgr", seconds: float = 2.0
    ) -> dict[str, Any]:
        """Measure latency and the time of each stage at batch size 1, as `dv-bench` does.

        Args:
            frames: The frames to cycle through.
            color: Their pixel format, as for `__call__`.
            seconds: The minimum duration of each latency measurement.

        Returns:
            A dictionary with "latency_ms" and "stage_ms". "latency_ms" has the percentiles "p50",
                "p95" and "p99" under "sure" (the global view only) and, for a dual-view model,
                "unsure" (both views). "stage_ms" has each stage's milliseconds. A GPU backend adds
                entries such as "gpu_memory_mb".

        Raises:
            FrameError: `frames` is empty or contains an invalid frame.
            BackendError: The GPU failed.
        """
        descriptors = [describe_frame(frame, color) for frame in frames]
        if not descriptors:
            raise FrameError("frames is empty; profiling needs at least one frame")
        with self._acquire_cascade() as cascade:
            return profile_views(cascade.backend, descriptors, self.spec.views, seconds)

    def close(self) -> None:
        """Close this classifier's streams and free its memory. Further calls have no effect."""
        for stream in list(self._streams):
            stream.close()
        with self._lock:
            self._close_backend()

    def __enter__(self) -> "Classifier":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __str__(self) -> str:
        return (
            f"model {self.model} ({self.spec.name}), backend {self.info.backend}, "
            f"device {self.info.device}, {self.info.precision}"
        )

    def _split_into_chunks(
        self, frames: Iterable[Any], color: Color, cuda_stream: int | None
    ) -> Iterator[list[FrameRequest]]:
        shape = getattr(frames, "shape", None)
        if shape is not None and (len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)):
            raise FrameError(f"expected a list of frames, not one of shape {tuple(shape)}")
        descriptors = (
            self._build_still_request(describe_frame(frame, color, cuda_stream)) for frame in frames
        )
        if not is_materialized(frames):
            # The iterable may reuse one buffer, so process each frame before fetching the next.
            yield from ([frame] for frame in descriptors)
        while chunk := list(islice(descriptors, self.max_batch * BATCHES_PER_CHUNK)):
            yield chunk

    def _build_still_request(self, frame: Frame) -> FrameRequest:
        roi = self.spec.compute_global_box(frame.width, frame.height)
        return FrameRequest(frame, [RoiRequest(roi, SearchMode.TILED)])

    def _create_postprocessor(self, min_confidence: float | None) -> Postprocessor:
        confidence_threshold = self._min_confidence if min_confidence is None else min_confidence
        require_range("min_confidence", confidence_threshold, 0, 1)
        return Postprocessor(self.labels, self._cascade.config.top_k, confidence_threshold)

    def _create_stream_model(self) -> StreamModel:
        with self._acquire_cascade():
            classify = partial(self._run_cascade, is_stream=True)
            return StreamModel(self.model_id, classify, self.spec, self.closed_set)

    def _run_cascade(
        self,
        requests: Sequence[FrameRequest],
        rate_limiter: EscalationRateLimiter | None = None,
        is_stream: bool = False,
    ) -> list[Prediction]:
        if self._batcher:
            return self._batcher.run(self._run_batch, requests, rate_limiter, is_stream)
        return self._run_batch(requests, rate_limiter)

    def _run_batch(
        self, requests: Sequence[FrameRequest], rate_limiter: EscalationRateLimiter | None
    ) -> list[Prediction]:
        with self._acquire_cascade() as cascade:
            return cascade.run(requests, rate_limiter)

    @contextmanager
    def _acquire_cascade(self) -> Iterator[Cascade]:
        with self._lock:
            if not self._close_backend.alive:
                raise DualViewError("the classifier is closed")
            yield self._cascade


def is_materialized(frames: Iterable[Any]) -> bool:
    """Return whether all frames exist at once. Other types, even subclasses, may be lazy."""
    is_array = hasattr(frames, "__cuda_array_interface__") or hasattr(frames, "__dlpack__")
    return type(frames) in (list, tuple, deque) or is_array
