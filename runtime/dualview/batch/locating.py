"""Reading of a task's stills and their references, with one decode for each file."""

from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from dualview.batch.background import Region, Thumbnail, create_thumbnail, locate_objects
from dualview.batch.planning import NEIGHBOR_SEQUENCE_COUNT
from dualview.batch.records import FileRequest
from dualview.errors import SourceError
from dualview.imaging.lazy_image import LazyImage
from dualview.streaming.sources import SourceOptions
from dualview.streaming.sources.stills import DECODER_THREAD_COUNT, read_stills

Regions = list[Region] | None  # None if the still has no background model
MAX_RETAINED_IMAGE_COUNT = NEIGHBOR_SEQUENCE_COUNT + 1  # decoded as references, classified later


class LocatedStill(NamedTuple):
    request: FileRequest
    image: LazyImage | SourceError
    regions: Regions


class StillLocator:
    """Decodes stills and subtracts their background, both on threads that run ahead of inference.

    A reference is usually classified a few stills later, so its image is retained until then.
    """

    def __init__(self, root: Path, options: SourceOptions) -> None:
        self.root = root
        self.options = options
        self.thumbnails: dict[str, Thumbnail | None] = {}  # None if the file is unreadable
        self.images: OrderedDict[str, LazyImage | SourceError] = OrderedDict()

    def locate_stills(self, requests: Sequence[FileRequest]) -> Iterator[LocatedStill]:
        pending: deque[tuple[FileRequest, LazyImage | SourceError, Future[Regions] | None]] = (
            deque()
        )

        def pop_still() -> LocatedStill:
            request, image, future = pending.popleft()
            return LocatedStill(request, image, future.result() if future else None)

        with ThreadPoolExecutor(DECODER_THREAD_COUNT, "dualview-background") as pool:
            for request, image in self.read_images(requests):
                future = None
                if request.reference_names and (thumbnail := self.thumbnails[request.name]):
                    references = filter(None, map(self.thumbnails.get, request.reference_names))
                    future = pool.submit(locate_objects, thumbnail, list(references))
                pending.append((request, image, future))
                if len(pending) > DECODER_THREAD_COUNT:
                    yield pop_still()
            while pending:
                yield pop_still()

    def read_images(
        self, requests: Sequence[FileRequest]
    ) -> Iterator[tuple[FileRequest, LazyImage | SourceError]]:
        """Yield each request's image, once `thumbnails` has the entries that it needs."""
        compared_names = {
            name
            for request in requests
            if request.reference_names
            for name in (request.name, *request.reference_names)
        }
        self.thumbnails = {
            name: self.thumbnails[name] for name in compared_names & self.thumbnails.keys()
        }
        names_by_request = self.plan_reads(requests)
        paths = (self.root / name for names in names_by_request for name in names)
        with closing(read_stills(paths, self.options)) as frames:
            for request, names in zip(requests, names_by_request, strict=True):
                for name, frame in zip(names, frames, strict=False):
                    image = frame if isinstance(frame, SourceError) else frame.lazy_image
                    if name in compared_names and name not in self.thumbnails:
                        self.thumbnails[name] = (
                            create_thumbnail(image) if isinstance(image, LazyImage) else None
                        )
                    if name >= request.name:  # files are classified in name order
                        self.images[name] = image
                own_image = self.images.pop(request.name)
                evict_oldest(self.images)
                yield request, own_image

    def plan_reads(self, requests: Sequence[FileRequest]) -> list[list[str]]:
        """Return the files to decode before each request, by simulating `read_images`."""
        thumbnail_names = set(self.thumbnails)
        retained = OrderedDict.fromkeys(self.images)
        names_by_request = []
        for request in requests:
            names = [name for name in request.reference_names if name not in thumbnail_names]
            needs_thumbnail = request.reference_names and request.name not in thumbnail_names
            if request.name not in retained or needs_thumbnail:
                names.append(request.name)
            thumbnail_names.update(names)
            retained |= dict.fromkeys(name for name in names if name >= request.name)
            del retained[request.name]
            evict_oldest(retained)
            names_by_request.append(names)
        return names_by_request


def evict_oldest(images: OrderedDict[str, Any]) -> None:
    while len(images) > MAX_RETAINED_IMAGE_COUNT:
        images.popitem(last=False)
