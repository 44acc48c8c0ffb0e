"""Frame sources: images, videos, cameras and network streams."""

from dualview.streaming.sources.parse import Source, SourceKind, SourceLike, parse_sources
from dualview.streaming.sources.readers import open_frames
from dualview.streaming.sources.source_frame import SourceFrame, SourceOptions

__all__ = [
    "Source",
    "SourceFrame",
    "SourceKind",
    "SourceLike",
    "SourceOptions",
    "open_frames",
    "parse_sources",
]
