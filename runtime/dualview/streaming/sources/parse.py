"""Parsing of source specifications. No source is opened."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto

from dualview.errors import DataError, SourceError, get_first_line
from dualview.imaging.images import SUFFIXES
from dualview.streaming.sources import files
from dualview.streaming.sources.names import build_source_name, redact_location
from dualview.system.indirection import VARIABLE, read_entries, read_variable, strip_quotes
from dualview.system.pipelines import is_pipeline, normalize_pipeline
from dualview.system.redaction import redact
from dualview.system.urls import Url, split_url

log = logging.getLogger(__name__)
SourceLike = int | str | os.PathLike[str]
SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "udp", "tcp")
URL = re.compile(r"([a-z][a-z0-9+]*)://", re.IGNORECASE)
NAMED_SOURCE = re.compile(r"(\w[\w.-]{0,63})\s*=\s*(\S.*)", re.DOTALL)
SRT_UNSUPPORTED_MESSAGE = (
    "PyAV has no SRT. Relay it with ffmpeg -i SRT_URL -c copy -f mpegts udp://127.0.0.1:5000 "
    "and read udp://127.0.0.1:5000"
)


class SourceKind(Enum):
    """The type of a source. For an HTTP URL it is provisional until the response arrives."""

    IMAGE = auto()
    VIDEO = auto()  # also an HTTP URL with the suffix of an image or a video file
    NETWORK = auto()  # any other URL; assumed to be live
    CAMERA = auto()
    CSI = auto()
    PIPELINE = auto()


@dataclass(frozen=True, slots=True)
class Source:
    """A parsed source specification.

    Attributes:
        kind: The type of the source.
        name: The user's name for it, or the redacted location. Only this may be displayed.
        location: The path, camera index, URL or pipeline. It may contain secrets.
        url: The parsed `location`, if that is a URL.
        has_custom_name: Whether the name was given as `NAME=SOURCE`.
    """

    kind: SourceKind
    name: str
    location: str
    url: Url | None = None
    has_custom_name: bool = False

    @property
    def is_live(self) -> bool:
        return self.kind not in (SourceKind.IMAGE, SourceKind.VIDEO)

    @property
    def is_remote(self) -> bool:
        """Whether it reads from a server, which may end the stream cleanly and restart later."""
        if self.kind is SourceKind.PIPELINE:
            return bool(re.search(r"(?<!file)://|\b(tcp\w*|udp|srt)src\b", self.location))
        return self.url is not None

    @property
    def may_contain_secrets(self) -> bool:
        return self.url is not None or self.kind is SourceKind.PIPELINE

    @property
    def is_image_url(self) -> bool:
        return (
            self.url is not None and not self.is_live and self.url.path.lower().endswith(SUFFIXES)
        )

    def __repr__(self) -> str:
        return f"Source({self.name!r})"


ParsedSources = list[Source | SourceError]


def parse_sources(specs: Iterable[SourceLike | Source | SourceError]) -> ParsedSources:
    """Parse source specifications, and expand directories, globs and `@FILE` lists.

    Args:
        specs: Specifications. Already parsed items pass through, so a caller can inspect its
            sources before it streams them.

    Returns:
        The sources in input order, with a `SourceError` for each invalid specification.
    """
    parsed: ParsedSources = []
    for item in specs:
        if isinstance(item, Source | SourceError):
            parsed.append(item)
            continue
        text = str(item) if isinstance(item, int) else os.fspath(item)
        if isinstance(item, int):
            parsed.append(Source(SourceKind.CAMERA, text, text))
        elif text.startswith("@") and not files.expand_glob(text) and not os.path.exists(text):
            parsed += read_source_list(text)
        else:
            parsed += try_expand_spec(text)
    return deduplicate_names(parsed)


def try_expand_spec(text: str, display_name: str | None = None) -> ParsedSources:
    """Expand one specification, and return any error instead of raising it.

    Args:
        text: The specification.
        display_name: Replaces `text` in errors, for text from a file, which may be a bare secret.
    """
    try:
        return [*expand_spec(text)]
    except SourceError as error:
        return [SourceError(display_name or error.source, error.reason)]
    except (OSError, ValueError) as error:
        return [SourceError(display_name or redact(text), get_first_line(error))]


def read_source_list(text: str) -> ParsedSources:
    """Parse the file that `@FILE` names, which has one source per line."""
    try:
        entries = read_entries(text[1:])
    except (OSError, ValueError) as error:
        return [SourceError(redact(text), get_first_line(error))]
    except DataError:
        return [SourceError(text, "not a text file of sources")]
    parsed: ParsedSources = []
    for number, entry in entries.items():
        parsed += try_expand_spec(entry, f"{text}, line {number}")
    return parsed or [SourceError(text, "the file lists no sources")]


def expand_spec(text: str) -> list[Source]:
    """Expand `[NAME=]SOURCE`. An existing path or a matching glob takes precedence."""
    match = NAMED_SOURCE.fullmatch(text)
    if not match or os.path.exists(text) or files.expand_glob(text):
        return expand_unnamed_spec(text, None)
    name = match[1]
    try:
        source, *others = expand_unnamed_spec(strip_quotes(match[2]), name)
    except SourceError as error:
        raise SourceError(name, error.reason) from None
    if others or source.kind is SourceKind.IMAGE:
        raise SourceError(name, "NAME=SOURCE requires a single camera, URL, pipeline or video")
    return [replace(source, name=name, has_custom_name=True)]


def expand_unnamed_spec(text: str, name: str | None) -> list[Source]:
    """Expand a location or `env:VARIABLE`. Errors name the variable, never its value."""
    variable = VARIABLE.fullmatch(text)
    if not variable or os.path.exists(text):
        return expand_location(text, name)
    try:
        value = read_variable(variable[1])
    except ValueError as error:
        raise SourceError(text, str(error)) from None
    try:
        return expand_location(value, name)
    except SourceError as error:
        raise SourceError(text, error.reason) from None


def expand_location(text: str, name: str | None) -> list[Source]:
    if re.match(r"/dev/(video|v4l/)", text):
        return [Source(SourceKind.CAMERA, text, text)]
    if os.path.isdir(text):
        return scan_sources(text, [text], "the directory has no images or videos")
    if os.path.exists(text):
        return [create_file_source(text)]
    if re.fullmatch(r"[0-9]{1,4}", text):
        return [Source(SourceKind.CAMERA, text, text)]
    if sensor := re.fullmatch(r"csi://([0-9]{1,2})", text, re.IGNORECASE):
        return [Source(SourceKind.CSI, text, sensor[1])]
    if URL.match(text.strip()) or is_pipeline(text):
        return [create_stream_source(text.strip(), name)]
    if matches := files.expand_glob(text):
        return scan_sources(text, matches, "no image or video matches")
    raise SourceError(redact(text), "no such file")


def scan_sources(text: str, paths: list[str], empty_reason: str) -> list[Source]:
    """Return the images and videos in `paths`, and report how many other files were skipped."""
    scan = files.scan_paths(paths)
    skipped = scan.describe_skipped()
    if not scan.media_paths:
        raise SourceError(text, f"{empty_reason}; {skipped}" if skipped else empty_reason)
    if skipped:
        log.info("%s: %s", text, skipped)
    return [create_file_source(path) for path in scan.media_paths]


def create_file_source(path: str) -> Source:
    # An unreadable directory is treated as an image, so that its error is reported in order.
    is_still = files.is_still(path) or os.path.isdir(path)
    return Source(SourceKind.IMAGE if is_still else SourceKind.VIDEO, path, path)


def create_stream_source(text: str, name: str | None) -> Source:
    """Parse a URL or a pipeline. Raise `SourceError` if it is invalid."""
    try:
        if is_pipeline(text):
            pipeline = normalize_pipeline(text)
            return Source(SourceKind.PIPELINE, name or build_source_name(pipeline), pipeline)
        scheme = text.partition("://")[0].lower()
        if scheme == "srt":
            raise ValueError(SRT_UNSUPPORTED_MESSAGE)
        if scheme not in SCHEMES:
            raise ValueError(f"a URL must be csi://N or start with {', '.join(SCHEMES)}")
        url = split_url(text)
    except ValueError as error:
        raise SourceError(redact_location(text)[0], str(error)) from None
    file_suffixes = (*files.CLIP_SUFFIXES, *SUFFIXES)
    is_file = scheme.startswith("http") and url.path.lower().endswith(file_suffixes)
    location = url.to_escaped_string()
    return Source(
        SourceKind.VIDEO if is_file else SourceKind.NETWORK,
        name or build_source_name(location),
        location,
        url,
    )


def deduplicate_names(parsed: ParsedSources) -> ParsedSources:
    """Make the names unique, because counters, smoothing and MQTT topics are keyed by name."""
    locations = defaultdict(set)
    for source in parsed:
        if isinstance(source, Source):
            locations[source.name].add(source.location)
    name_counts: Counter[str] = Counter()

    def deduplicate_name(source: Source | SourceError) -> Source | SourceError:
        if isinstance(source, SourceError) or source.kind is SourceKind.IMAGE:
            return source
        name = source.name
        if len(locations[name]) > 1 and source.has_custom_name:
            return SourceError(name, "two sources have this name")
        if len(locations[name]) > 1 and source.may_contain_secrets:
            name = build_source_name(source.location, include_credentials=True)
        name_counts[name] += 1
        return replace(
            source, name=name if name_counts[name] == 1 else f"{name}#{name_counts[name]}"
        )

    return [deduplicate_name(source) for source in parsed]
