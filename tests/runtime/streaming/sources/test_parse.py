"""Parsing of source specifications, and expansion of directories and globs."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dualview import SourceError
from dualview.streaming.sources import SourceKind, parse_sources
from dualview_testing.support import parse_json_lines, run_dv_run, write_video


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (0, SourceKind.CAMERA),
        ("2", SourceKind.CAMERA),
        ("/dev/video1", SourceKind.CAMERA),
        ("CSI://1", SourceKind.CSI),
        ("RTSP://127.0.0.1/live", SourceKind.NETWORK),
        ("http://127.0.0.1/video.mjpg", SourceKind.NETWORK),
        ("https://127.0.0.1/clip.MP4?x=1", SourceKind.VIDEO),
        ("rtspsrc location=rtsp://127.0.0.1 ! decodebin ! appsink", SourceKind.PIPELINE),
    ],
)
def test_source_kind_is_detected(text, kind):
    assert parse_sources([text])[0].kind is kind


def test_globs_directories_and_unusual_file_names_are_expanded():
    Path("d/e").mkdir(parents=True)
    for name in ("d/b.JPG", "d/e/a.png", "d/c.mp4", "d/notes.txt", "[x] ! y.jpg"):
        Path(name).touch()
    sources = parse_sources(["d/**", "[x] ! y.jpg", "./d/", "*.png", 0, 0])
    assert [getattr(source, "name", None) for source in sources] == [
        *("d/b.JPG", "d/c.mp4", "d/e/a.png", "[x] ! y.jpg"),
        *("./d/b.JPG", "./d/c.mp4", "./d/e/a.png", None, "0", "0#2"),
    ]


@pytest.mark.parametrize("pattern", ["nas", "nas/*", "nas/**", "nas/**/*.jpg", "*/**/*.jpg"])
def test_nas_thumbnails_are_skipped(pattern):
    Path("nas/@eaDir/a.jpg").mkdir(parents=True)
    Path("nas/@eaDir/a.jpg/SYNOPHOTO_THUMB_M.jpg").touch()
    Path("nas/a.jpg").touch()
    assert [source.name for source in parse_sources([pattern])] == ["nas/a.jpg"]


def test_srt_is_rejected_with_workaround():
    (error,) = parse_sources(["srt://127.0.0.1:9000?passphrase=hunter2hunter2"])
    assert "no SRT" in error.reason and "udp://" in error.reason and "hunter2" not in str(error)


@given(st.lists(st.sampled_from(["rtsp://", "csi://", " ! ", *"a0:@[]?#\0\n²"]), max_size=9))
def test_any_string_parses_to_source_or_error(tokens):
    (parsed,) = parse_sources(["".join(tokens)])
    assert isinstance(parsed, SourceError) or parsed.kind in SourceKind


@pytest.mark.parametrize("pattern", ["card", "card/*", "card/**"])
def test_directory_scan_reads_time_lapses_and_counts_other_files(pattern):
    Path("card/DCIM").mkdir(parents=True)
    write_video("a.avi", ["red"] * 3).rename("card/DCIM/260504AA.TLV")
    for name in ("a.txt", "DCIM/b.TXT", "DCIM/c.xmp", ".hidden"):
        Path("card", name).touch()
    result = run_dv_run(pattern, "--json")
    assert result.exit_code == 0
    assert [line["source"] for line in parse_json_lines(result.stdout)] == [
        "card/DCIM/260504AA.TLV"
    ] * 3
    assert f"{pattern}: skipped 3 files of other types (2 .txt, 1 .xmp)" in result.stderr


def test_directory_without_media_reports_skipped_files():
    Path("card").mkdir()
    Path("card/a.raw").touch()
    (error,) = parse_sources(["card"])
    assert error.reason.endswith("no images or videos; skipped 1 file of another type (1 .raw)")
