"""HLS playlists (RFC 8216), parsed by m3u8 and resolved to URLs, byte ranges and keys."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin

import m3u8
from m3u8.parser import save_segment_custom_value

AES_BLOCK_BYTES = 16
USED_TAGS = frozenset(
    {
        "#EXTINF",
        "#EXT-X-BYTERANGE",
        "#EXT-X-ENDLIST",
        "#EXT-X-GAP",
        "#EXT-X-KEY",
        "#EXT-X-MAP",
        "#EXT-X-MEDIA-SEQUENCE",
        "#EXT-X-PLAYLIST-TYPE",
        "#EXT-X-STREAM-INF",
    }
)


@dataclass(frozen=True, repr=False)
class HlsSegment:
    """A media segment or an initialisation section. It has no `repr`, as URLs may be secret.

    Attributes:
        url: The absolute URL.
        byte_range: An inclusive range such as `100-199`, or None for the whole resource.
        key_url: The absolute URL of the AES-128 key, or None if the segment is not encrypted.
        iv: The AES initialisation vector.
        init_section: The EXT-X-MAP resource that must precede this segment.
    """

    url: str
    byte_range: str | None = None
    key_url: str | None = None
    iv: bytes = b""
    init_section: "HlsSegment | None" = None


@dataclass(repr=False)
class HlsPlaylist:
    """A multivariant playlist or a media playlist.

    Attributes:
        url: The playlist's URL, after redirects.
        target_duration_seconds: The maximum segment duration, and at least 1.
        is_complete: Whether no more segments will be added.
        variants: The bit rate and the absolute URL of each variant stream.
        segments: The segments by media sequence number, excluding gaps.
    """

    url: str
    target_duration_seconds: float
    is_complete: bool
    variants: list[tuple[int, str]]
    segments: dict[int, HlsSegment]


class UnsupportedEncryptionError(ValueError):
    """The playlist uses an encryption method other than AES-128."""


def parse_playlist(data: bytes, url: str) -> HlsPlaylist:
    """Parse the playlist that was fetched from `url`. Nothing is fetched here.

    Raises:
        ValueError: The playlist is malformed, or its encryption method is not AES-128.
    """
    text = data.decode("utf-8-sig", "replace")
    try:
        parsed = m3u8.loads(text, uri=url, custom_tags_parser=preprocess_tag)
        return HlsPlaylist(
            url,
            target_duration_seconds=max(1.0, parsed.target_duration or 0),
            is_complete=parsed.is_endlist or parsed.playlist_type == "vod",
            variants=[(v.stream_info.bandwidth, urljoin(url, v.uri)) for v in parsed.playlists],
            segments=resolve_segments(parsed.segments, url),
        )
    except UnsupportedEncryptionError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        # m3u8 does not validate its input, and its errors may quote a URL with a token.
        raise ValueError(f"the HLS playlist is malformed ({type(error).__name__})") from None


def preprocess_tag(
    line: str, line_number: int, data: dict[str, Any], state: dict[str, Any]
) -> bool:
    """Handle a tag before m3u8 does, and return whether m3u8 must skip it.

    Unused tags are skipped, because m3u8 rejects the whole playlist if one is malformed.
    """
    tag, _, value = line.partition(":")
    if tag == "#EXT-X-TARGETDURATION":
        data["targetduration"] = float(value)  # m3u8 accepts only integers
    elif tag == "#EXT-X-MAP":
        # m3u8 does not record which key applies to an initialisation section.
        save_segment_custom_value(state, "init_key", state["current_key"])
    return tag not in USED_TAGS


def resolve_segments(parsed_segments: Any, playlist_url: str) -> dict[int, HlsSegment]:
    """Return the segments by media sequence number, with explicit byte ranges and IVs."""
    next_offset = 0

    def resolve_byte_range(attribute: str | None) -> str | None:
        """Convert `length[@offset]`, whose default offset is the end of the previous range."""
        nonlocal next_offset
        if not attribute:
            return None
        length, _, offset = attribute.partition("@")
        start = int(offset or next_offset)
        next_offset = start + int(length)
        return f"{start}-{next_offset - 1}"

    # m3u8's absolute_uri is not used, because it resolves `?query` against the parent directory.
    segments = {}
    init_section = None
    for segment in parsed_segments:
        if segment.uri is None:  # trailing tags of a segment that is not yet published
            continue
        sequence = segment.media_sequence
        if "init_key" in segment.custom_parser_values:  # an EXT-X-MAP tag precedes this segment
            attributes = segment.custom_parser_values["init_key"]
            key = m3u8.Key(base_uri=playlist_url, **attributes) if attributes else None
            init_section = HlsSegment(
                urljoin(playlist_url, segment.init_section.uri),
                resolve_byte_range(segment.init_section.byterange),
                *resolve_encryption(key, sequence, playlist_url),
            )
        byte_range = resolve_byte_range(segment.byterange)  # a gap advances the offset too
        if not segment.gap_tag:
            key_url, iv = resolve_encryption(segment.key, sequence, playlist_url)
            url = urljoin(playlist_url, segment.uri)
            segments[sequence] = HlsSegment(url, byte_range, key_url, iv, init_section)
    return segments


def resolve_encryption(key: Any, sequence: int, playlist_url: str) -> tuple[str | None, bytes]:
    """Return the key URL and the IV of an `m3u8.Key`. The default IV is the sequence number."""
    if key is None or key.method == "NONE":
        return None, b""
    if key.method != "AES-128":
        raise UnsupportedEncryptionError("the HLS playlist's encryption method is not AES-128")
    iv = int(key.iv, 16) if key.iv else sequence
    return urljoin(playlist_url, key.uri), iv.to_bytes(AES_BLOCK_BYTES, "big")
