"""Admission control and worker threads for inference requests."""

import asyncio
import io
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, asynccontextmanager
from http import HTTPStatus
from typing import Any, TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message

from dualview.arrays import Pixels
from dualview.classifier import Classifier
from dualview.errors import BackendError, FrameError
from dualview.imaging.images import MAX_PIXELS, decode_image
from dualview.results import Result
from dualview.server.model_manager import ModelManager
from dualview.server.pixel_budget import PixelBudget, read_pixel_count

T = TypeVar("T")
MAX_QUEUED_BYTES = 512 * 2**20  # the bodies of all admitted requests
MAX_CHUNK_BYTES = 64 * 2**20  # the decoded images of one request that are in memory at once
MAX_RESULT_COUNT = 1000  # the images or boxes of one request
MAX_WORKER_COUNT = 64
BODY_TIMEOUT_SECONDS = 30  # without data
RETRY_HEADERS = {"Retry-After": "1"}
DECODE_BUDGET = PixelBudget(2 * MAX_PIXELS)  # for all requests of the process


class InferenceService:
    """Runs requests on worker threads, where the classifier merges them into batches.

    Its coroutines must run on one event loop.

    Args:
        models: Supplies the classifier.
        max_queue: The maximum number of requests that are uploading, waiting or running.

    Attributes:
        request_count: Admitted requests.
        rejected_count: Requests that found the queue full.
        queue_length: Requests that are admitted and unfinished.
        backend_error: The backend's failure in the latest request, or an empty string.
    """

    def __init__(self, models: ModelManager, max_queue: int) -> None:
        self.models = models
        self.max_queue = max_queue
        self.request_count = 0
        self.rejected_count = 0
        self.queue_length = 0
        self.queued_bytes = 0
        self.backend_error = ""
        # One batch is decoded while another runs.
        worker_count = min(2 * models.classifier.batch_capacity, MAX_WORKER_COUNT)
        self.pool = ThreadPoolExecutor(worker_count, "dualview-request")

    def close(self) -> None:
        """Return without waiting for running tasks, which fail once their classifier is closed."""
        self.pool.shutdown(wait=False, cancel_futures=True)

    @asynccontextmanager
    async def admit_request(self, request: Request) -> AsyncIterator[Request]:
        """Reserve an entry in the queue, and yield a request whose body counts against its size.

        Raises:
            HTTPException: The queue is full, or the body is compressed or arrives too slowly.
        """
        byte_count = 0

        async def receive() -> Message:
            nonlocal byte_count
            try:
                message = await asyncio.wait_for(request.receive(), BODY_TIMEOUT_SECONDS)
            except asyncio.TimeoutError:
                detail = f"no data of the body arrived for {BODY_TIMEOUT_SECONDS} s"
                raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, detail) from None
            chunk_size = len(message.get("body", b""))
            if self.queued_bytes + chunk_size > MAX_QUEUED_BYTES:
                raise self.reject_request(f"{MAX_QUEUED_BYTES:,} bytes")
            byte_count += chunk_size
            self.queued_bytes += chunk_size
            return message

        if (encoding := request.headers.get("content-encoding", "identity")) != "identity":
            detail = f"Content-Encoding {encoding} is not supported; send an uncompressed body"
            raise HTTPException(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, detail)
        if self.queue_length >= self.max_queue:
            raise self.reject_request(f"{self.max_queue} requests (--max-queue)")
        self.request_count += 1
        self.queue_length += 1
        try:
            yield Request(request.scope, receive)
        finally:
            self.queue_length -= 1
            self.queued_bytes -= byte_count

    def reject_request(self, limit: str) -> HTTPException:
        self.rejected_count += 1
        return HTTPException(
            HTTPStatus.SERVICE_UNAVAILABLE,
            f"the queue has reached its limit of {limit}; retry later",
            RETRY_HEADERS,
        )

    async def run(self, task: Callable[[Classifier], T]) -> T:
        """Return the result of `task` for the current model, computed on a worker thread."""
        try:
            result = await asyncio.wrap_future(
                self.pool.submit(lambda: task(self.models.classifier))
            )
        except BackendError as error:
            self.backend_error = str(error)
            raise
        except asyncio.CancelledError:  # uvicorn cancels a request only at its shutdown timeout
            detail = "the server is shutting down; retry later"
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, detail, RETRY_HEADERS) from None
        self.backend_error = ""
        return result


def reserve_decode_memory(files: Iterable[bytes]) -> AbstractContextManager[None]:
    """Reserve the most pixels of the image `files` that `classify_images` holds at once."""
    pixel_counts = [read_pixel_count(each) for each in files]
    chunk_pixel_count = MAX_CHUNK_BYTES // 3 + max(pixel_counts, default=0)
    return DECODE_BUDGET.reserve_pixels(min(sum(pixel_counts), chunk_pixel_count))


def decode_upload(data: bytes, name: str) -> Pixels:
    """Decode an image file as RGB. Raise `SourceError` or `FrameError` if it is invalid."""
    if not data:
        raise FrameError(f"{name} is empty; send the bytes of an image file")
    return decode_image(io.BytesIO(data), "RGB", name=name)


def require_result_count(count: int, item_name: str) -> None:
    if count > MAX_RESULT_COUNT:
        raise FrameError(f"the request has {count} {item_name}; the limit is {MAX_RESULT_COUNT}")


def classify_boxes(
    classifier: Classifier, image: Pixels, boxes: Sequence[Any], min_confidence: float | None
) -> list[Result]:
    require_result_count(len(boxes), "boxes")
    return classifier.predict_boxes(image, boxes, color="rgb", min_confidence=min_confidence)


def classify_images(
    classifier: Classifier, images: Iterable[Pixels], min_confidence: float | None
) -> list[Result]:
    """Classify RGB `images` in batches, without holding all of them in memory."""
    results: list[Result] = []
    chunk: list[Pixels] = []
    for image in images:
        chunk.append(image)
        if sum(each.nbytes for each in chunk) >= MAX_CHUNK_BYTES:
            results += classifier.predict(chunk, color="rgb", min_confidence=min_confidence)
            chunk = []
    return results + classifier.predict(chunk, color="rgb", min_confidence=min_confidence)
