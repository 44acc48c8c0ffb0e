"""Still image files, prefetched by a thread pool."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from dualview.errors import SourceError
from dualview.imaging.images import decode_image
from dualview.imaging.large_jpeg import read_lazy_image
from dualview.imaging.lazy_image import LazyImage
from dualview.streaming.sources.mask import get_source_mask
from dualview.streaming.sources.roi import resolve_roi
from dualview.streaming.sources.source_frame import SourceFrame, SourceOptions
from dualview.system.hardware import count_usable_cores

DECODER_THREAD_COUNT = min(count_usable_cores(), 8)
DEFAULT_OPTIONS = SourceOptions()


def read_still(
    path: str | Path | SourceError, options: SourceOptions = DEFAULT_OPTIONS
) -> SourceFrame | SourceError:
    """Decode one image file. Errors are returned, not raised, including one passed as `path`."""
    if isinstance(path, SourceError):
        return path
    try:
        if options.view_size and not options.rois:  # an ROI may need the full resolution
            image = read_lazy_image(path, options.view_size)
        else:
            image = LazyImage(decode_image(path, "BGR"))
        name = str(path)
        roi = resolve_roi(options.rois, name, image)
        return SourceFrame(name, 0, None, image, roi, mask=get_source_mask(options.masks, name))
    except SourceError as error:
        return error


def read_stills(
    paths: Iterable[str | Path | SourceError], options: SourceOptions = DEFAULT_OPTIONS
) -> Generator[SourceFrame | SourceError, None, None]:
    """Decode `paths` in parallel, and yield a frame or an error for each, in input order."""
    pending: deque[Future[SourceFrame | SourceError]] = deque()
    with ThreadPoolExecutor(DECODER_THREAD_COUNT, "dualview-decode") as pool:
        for path in paths:
            pending.append(pool.submit(read_still, path, options))
            if len(pending) > DECODER_THREAD_COUNT:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
