"""CUDA graph capture that tolerates invalidation by other threads."""

import logging
from collections.abc import Callable

from cuda.bindings import driver

from dualview_plugins.device import CAPTURE_LOCK, CudaStream, Work
from dualview_plugins.errors import CudaError, call_cuda

log = logging.getLogger(__name__)
MAX_CAPTURE_ATTEMPTS = 3


class CaptureError(CudaError):
    """A CUDA graph capture failed, although the work runs without capture."""


def capture(stream: CudaStream, work: Work, record: Callable[[Work], Work] | None = None) -> Work:
    """Return a function that replays `work` as a CUDA graph, or `work` if capture fails.

    A device-wide synchronisation on any thread invalidates a capture in any mode, so it is retried.
    `record` replaces `record_graph`, for a library that must begin the capture itself.
    """
    for _ in range(MAX_CAPTURE_ATTEMPTS):
        work()  # warm-up: libraries initialise on first use, which cannot be captured
        stream.wait()
        try:
            with CAPTURE_LOCK:
                return record(work) if record else record_graph(stream, work)
        except CaptureError as error:
            failure = str(error)
    log.warning("running without a CUDA graph, which is slower: %s", failure)
    return work


def record_graph(stream: CudaStream, work: Work) -> Work:
    # Thread-local, so that the application's other threads can continue to use CUDA.
    mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
    call_cuda(driver.cuStreamBeginCapture, stream.handle, mode)
    try:
        work()
    finally:
        status, graph = driver.cuStreamEndCapture(stream.handle)
        if status:  # this also explains any exception from `work`
            raise CaptureError(f"the capture ended with {status.name}")
    stream.device.register_resource(driver.cuGraphDestroy, graph)
    executable = stream.device.register_resource(
        driver.cuGraphExecDestroy, call_cuda(driver.cuGraphInstantiate, graph, 0)
    )

    def replay() -> None:
        call_cuda(driver.cuGraphLaunch, executable, stream.handle)

    return replay
