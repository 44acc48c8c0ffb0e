"""Capture times, sizes and frame rates, read from file headers."""

import re
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any, NamedTuple

from PIL import ExifTags, Image

from dualview.imaging.images import open_image
from dualview.streaming.sources import Source, SourceKind

Tag = ExifTags.Base
# Not DateTime: editors set it to the time of saving, which would join unrelated images.
EXIF_TIME_TAGS = (
    (Tag.DateTimeOriginal, Tag.SubsecTimeOriginal, Tag.OffsetTimeOriginal),
    (Tag.DateTimeDigitized, Tag.SubsecTimeDigitized, Tag.OffsetTimeDigitized),
)
TIME_PATTERN = re.compile(r"(\d{4})[:/-](\d\d)[:/-](\d\d)[ T](\d\d):(\d\d):(\d\d)")
OFFSET_PATTERN = re.compile(r"Z|[+-]\d\d:?\d\d")
MIN_YEAR = 1971  # containers store an unset time as the start of 1904 or 1970


class Metadata(NamedTuple):
    """A file's header fields. The defaults describe a header that is unreadable or lacks them."""

    capture_time: str | None = None  # ISO 8601, with a UTC offset only if the file has one
    timestamp: float | None = None  # of a still, in seconds on the camera's clock
    dimensions: str | None = None  # of a still, as WIDTHxHEIGHT


def parse_capture_time(text: Any, subseconds: Any = "", offset: Any = "") -> datetime | None:
    """Return the time in an EXIF or container field, or None if `text` is not a valid time."""
    text, subseconds, offset = (str(value).strip("\0 ") for value in (text, subseconds, offset))
    if not (match := TIME_PATTERN.match(text)):
        return None
    try:
        time = datetime.fromisoformat("{}-{}-{}T{}:{}:{}".format(*match.groups()))
    except ValueError:  # an unset clock gives 0000:00:00
        return None
    if subseconds.isdecimal():
        time = time.replace(microsecond=int(subseconds[:6].ljust(6, "0")))
    if zone := OFFSET_PATTERN.search(offset or text[match.end() :]):
        with suppress(ValueError):
            time = time.replace(tzinfo=datetime.strptime(zone[0], "%z").tzinfo)
    return time if time.year >= MIN_YEAR else None


def read_still_metadata(path: str) -> Metadata:
    # The worker reports a malformed file, on which Pillow's parsers raise arbitrary types.
    with suppress(Exception), open(path, "rb") as file:
        image = open_image(file)
        # The PNG subclass would decode the pixels, in case the EXIF chunk follows them.
        tags = Image.Image.getexif(image).get_ifd(ExifTags.IFD.Exif)
        for tag_group in EXIF_TIME_TAGS:
            if time := parse_capture_time(*(tags.get(tag, "") for tag in tag_group)):
                timestamp = time.replace(tzinfo=time.tzinfo or timezone.utc).timestamp()
                return Metadata(time.isoformat(), timestamp, f"{image.width}x{image.height}")
    return Metadata()


def create_clip_source(path: str) -> Source:
    return Source(SourceKind.VIDEO, path, path)


def read_clip_header(path: str) -> tuple[datetime | None, float]:
    """Return a clip's creation time and frame rate, or None and 0 if it is unreadable."""
    # Lazy imports: FFmpeg's libraries dominate start-up time, and stills do not need them.
    from dualview.decoding.container import DEFAULT_FPS
    from dualview.decoding.decoder import select_video_stream
    from dualview.streaming.sources.video import open_video_file

    with suppress(Exception), open_video_file(create_clip_source(path)) as container:
        stream = select_video_stream(container, path)
        tags = {key.lower(): value for key, value in (stream.metadata | container.metadata).items()}
        keys = "com.apple.quicktime.creationdate", "creation_time", "date"
        times = (parse_capture_time(tags.get(key, "")) for key in keys)
        return next(filter(None, times), None), float(stream.guessed_rate or DEFAULT_FPS)
    return None, 0.0


def read_metadata(path: str, is_clip: bool) -> Metadata:
    if not is_clip:
        return read_still_metadata(path)
    time, _ = read_clip_header(path)
    return Metadata(time.isoformat() if time else None)
