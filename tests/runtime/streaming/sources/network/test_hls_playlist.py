"""HLS playlist parsing: byte ranges, keys, URLs and malformed input."""

import pytest

from dualview.streaming.sources.network.hls_playlist import parse_playlist

BASE_URL = "http://127.0.0.1/live"
PLAYLIST_URL = f"{BASE_URL}/index.m3u8"
EXTINF = "#EXTINF:1,"


def parse_lines(*lines):
    return parse_playlist("\n".join(["#EXTM3U", *lines]).encode(), PLAYLIST_URL)


def test_implicit_byte_offset_advances_over_gap():
    playlist = parse_lines(
        *(EXTINF, "#EXT-X-BYTERANGE:100@0", "a.ts"),
        *(EXTINF, "#EXT-X-GAP", "#EXT-X-BYTERANGE:100", "a.ts"),
        *(EXTINF, "#EXT-X-BYTERANGE:100", "a.ts"),
    )
    byte_ranges = {sequence: segment.byte_range for sequence, segment in playlist.segments.items()}
    assert byte_ranges == {0: "0-99", 2: "200-299"}


def test_iv_defaults_to_media_sequence_number():
    playlist = parse_lines(
        "#EXT-X-MEDIA-SEQUENCE:7",
        *('#EXT-X-KEY:METHOD=AES-128,URI="a.key"', EXTINF, "a.ts"),
        *('#EXT-X-KEY:METHOD=AES-128,URI="b.key",IV=0x2A', EXTINF, "b.ts"),
        *("#EXT-X-KEY:METHOD=NONE", EXTINF, "c.ts"),
    )
    assert [(segment.key_url, segment.iv) for segment in playlist.segments.values()] == [
        (f"{BASE_URL}/a.key", bytes(15) + b"\x07"),
        (f"{BASE_URL}/b.key", bytes(15) + b"\x2a"),
        (None, b""),
    ]


@pytest.mark.parametrize("is_encrypted", [False, True])
def test_init_section_is_encrypted_only_if_key_precedes_it(is_encrypted):
    tags = ['#EXT-X-MAP:URI="init.mp4"', '#EXT-X-KEY:METHOD=AES-128,URI="a.key",IV=0x1']
    playlist = parse_lines(*(tags[::-1] if is_encrypted else tags), EXTINF, "a", EXTINF, "b")
    first, second = playlist.segments.values()
    assert first.key_url and first.init_section == second.init_section
    assert bool(first.init_section.key_url) == is_encrypted


def test_query_only_uri_resolves_against_playlist_url():
    assert parse_lines(EXTINF, "?segment=1").segments[0].url == f"{PLAYLIST_URL}?segment=1"


def test_fractional_duration_malformed_unused_tags_and_unpublished_segment_are_tolerated():
    playlist = parse_lines(
        "#EXT-X-TARGETDURATION:2.5",
        "#EXT-X-PLAYLIST-TYPE:VOD",
        *("#EXT-X-PROGRAM-DATE-TIME:today", EXTINF, "a.ts"),
        EXTINF,
    )
    assert playlist.target_duration_seconds == 2.5 and playlist.is_complete
    assert list(playlist.segments) == [0]


@pytest.mark.parametrize(
    ("tag", "reason"),
    [
        ('#EXT-X-KEY:METHOD=SAMPLE-AES,URI="hunter2"', "not AES-128"),
        ('#EXT-X-KEY:URI="hunter2"', "malformed"),
        (f'#EXT-X-KEY:METHOD=AES-128,URI="a.key",IV=0x{"f" * 40}', "malformed"),
        ("#EXT-X-BYTERANGE:hunter2", "malformed"),
        ("#EXT-X-MAP", "malformed"),
    ],
)
def test_invalid_playlist_raises_without_quoting_it(tag, reason):
    with pytest.raises(ValueError, match=reason) as caught:
        parse_lines(tag, EXTINF, "a.ts")
    assert "hunter2" not in str(caught.value)
