"""Expansion of directories and glob patterns into image and video files."""

import glob
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from dualview.imaging.images import find_files, is_hidden, is_image

JPEG_VIDEO_SUFFIXES = (".mjpeg", ".mjpg")  # these have the signature of a JPEG image
CLIP_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".tlv")  # TLV is AVI
VIDEO_SUFFIXES = (
    *CLIP_SUFFIXES,
    *JPEG_VIDEO_SUFFIXES,
    *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".vob", ".mod", ".mxf", ".3gp", ".3g2", ".wmv"),
    *(".asf", ".flv", ".ogv", ".dav", ".h264", ".264", ".h265", ".265", ".hevc", ".y4m"),
)
MAX_LISTED_SUFFIXES = 5


def is_media(path: str | Path) -> bool:
    return str(path).lower().endswith(VIDEO_SUFFIXES) or is_image(path)


def is_still(path: str) -> bool:
    return not path.lower().endswith(JPEG_VIDEO_SUFFIXES) and is_image(path)


def expand_glob(pattern: str) -> list[str]:
    """Return the sorted matches, excluding hidden path components not literally in `pattern`."""
    if "\0" in pattern:  # glob would raise
        return []
    literal_parts = Path(pattern).parts
    return [
        match
        for match in sorted(glob.glob(pattern, recursive=True))
        if not any(is_hidden(part) and part not in literal_parts for part in Path(match).parts)
    ]


@dataclass(frozen=True)
class ScanResult:
    media_paths: list[str]
    skipped_suffixes: Counter[str]  # file count by suffix

    def describe_skipped(self) -> str:
        """Return text such as `skipped 3 files of other types (2 .txt, 1 .xmp)`, or ""."""
        if not (total := self.skipped_suffixes.total()):
            return ""
        common = self.skipped_suffixes.most_common(MAX_LISTED_SUFFIXES)
        counts = [f"{count} {suffix or 'without a suffix'}" for suffix, count in common]
        if len(common) < len(self.skipped_suffixes):
            counts.append("...")
        noun = "file of another type" if total == 1 else "files of other types"
        return f"skipped {total} {noun} ({', '.join(counts)})"


def list_files(path: str) -> list[str]:
    """Return `path`, or the files below it, each prefixed with `path` as it was given."""
    if not os.path.isdir(path):
        return [path]
    files = find_files(Path(path), lambda _: True)
    return [os.path.join(path, file.relative_to(path)) for file in files]


def scan_paths(paths: list[str]) -> ScanResult:
    """Collect the images and videos in or below `paths`, and count the other files."""
    result = ScanResult([], Counter())
    # ** matches a directory and also the files in it.
    for file in dict.fromkeys(file for path in paths for file in list_files(path)):
        if is_media(file) or os.path.isdir(file):  # an unreadable directory fails later, by name
            result.media_paths.append(file)
        else:
            result.skipped_suffixes[Path(file).suffix.lower()] += 1
    return result
