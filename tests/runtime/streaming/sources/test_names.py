"""Source names, redaction of secrets, and `env:` and `@FILE` indirection."""

import random
import string
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dualview import SourceError
from dualview.streaming.sources import parse_sources
from dualview.system.redaction import redact

CAMERA_URL = "rtsp://admin:hunter2@127.0.0.1:8554/cam"
ALPHABETS = [string.digits, string.ascii_lowercase, string.ascii_letters + string.digits + "-_.~"]
TOKEN_TEMPLATES = [
    *(f"http://127.0.0.1/live?{key}={{}}" for key in ("pw", "sig", "jwt", "x", "channel")),
    "http://127.0.0.1/live?{}",
    "http://127.0.0.1/live#{}",
    "http://{}@127.0.0.1/",
    "http://{}:@127.0.0.1/",
    "rtsps://127.0.0.1:7441/{}?enableSrtp",
    "https://127.0.0.1/hls/{}/index.m3u8",
    "https://127.0.0.1/{}.jpg",
    "rtsp://127.0.0.1/user=admin_password={}_channel=1_stream=0.sdp",
    "rtmp://127.0.0.1/live/{}",
    "souphttpsrc location=http://127.0.0.1/{} ! jpegdec",
    'souphttpsrc location="http://127.0.0.1/a?b={}"!jpegdec',
    "rtspsrc location=rtsp://127.0.0.1 user-id=admin user-pw={} ! decodebin",
    'souphttpsrc location=http://127.0.0.1 extra-headers="h,Authorization=Bearer {}" ! jpegdec',
    "uridecodebin uri=rtsp://admin:{}@127.0.0.1/live",
    # Malformed input, which error messages quote:
    "ftp://127.0.0.1/{}",
    "http://127.0.0.1:port/{}",
    "http:/127.0.0.1/{}",
    "127.0.0.1:8554/{}",
    "{}@127.0.0.1/live",
    "front door=rtsp://127.0.0.1/{}",
    "@http://127.0.0.1/{}",
]


def parse_names(*specs):
    return [source.name for source in parse_sources(specs)]


@pytest.mark.parametrize("template", TOKEN_TEMPLATES)
def test_token_is_redacted_in_names_and_messages(template):
    generator = random.Random(template)
    for alphabet in ALPHABETS * 10:
        assert_redacted(template, "".join(generator.choices(alphabet, k=generator.randint(8, 40))))


def assert_redacted(template, token):
    text = template.format(token)
    (parsed,) = parse_sources([text])
    for output in (str(parsed), redact(f"cannot use '{text}'.")):
        assert token not in output
    if not isinstance(parsed, SourceError):
        assert "127.0.0.1" in parsed.name
        # Redaction must preserve the name, so that log lines can be matched with results.
        assert redact(f"{parsed.name}: reconnected") == f"{parsed.name}: reconnected"


@given(st.text("#/?@:!$&= é", max_size=4))
def test_raw_password_parses_to_correct_host_or_is_rejected(special_characters):
    password = f"hunter{special_characters}2x"
    (parsed,) = parse_sources([f"rtsp://admin:{password}@127.0.0.1:8554/cam"])
    assert "hunter" not in str(parsed) and "2x" not in str(parsed)
    if isinstance(parsed, SourceError):
        assert "@" in special_characters and "ambiguous" in parsed.reason
    else:
        url = urlsplit(parsed.location)
        assert (url.hostname, url.port, url.path) == ("127.0.0.1", 8554, "/cam")
        assert unquote(url.password) == password


def test_token_with_slash_is_not_parsed_as_host():
    (error,) = parse_sources(["http://Zk3q/9XbT@127.0.0.1/live"])
    assert "ambiguous" in error.reason and "Zk3q" not in str(error)


@pytest.mark.parametrize("resource", ["/photo@2x.jpg", "/live?user=me@home&x=1"])
@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.1:8080"])
def test_at_sign_after_host_is_not_userinfo(host, resource):
    (source,) = parse_sources([f"http://{host}{resource}"])
    assert (source.url.userinfo, source.url.host, source.url.resource) == (None, host, resource)


@pytest.mark.parametrize(
    "text",
    [
        "rtsp://127.0.0.1:8554/cam",
        "rtsp://127.0.0.1/Streaming/Channels/101",
        "rtsp://127.0.0.1/cam/realmonitor?channel=1&subtype=0",
        "rtsp://127.0.0.1/h264Preview_01_main",
        "http://127.0.0.1/axis-cgi/mjpg/video.cgi?resolution=1920x1080",
        "http://127.0.0.1:8888/door/index.m3u8",
        "videotestsrc is-live=true ! video/x-raw,width=640,height=480",
    ],
)
def test_allowlisted_source_name_is_unchanged(text):
    assert parse_names(text) == [text]


def test_names_are_unique_and_stable_across_runs_and_order():
    urls = [f"rtsp://127.0.0.1/{token}" for token in ("Zk3q9XbT", "Pw81mmQa")]
    urls += [f"http://{token}@127.0.0.1/live" for token in ("Zk3q9XbT", "Pw81mmQa")]
    program = (
        "import sys; from dualview.streaming.sources import parse_sources; "
        "print(*(source.name for source in parse_sources(sys.argv[1:])))"
    )
    other_run = subprocess.check_output([sys.executable, "-c", program, *urls[::-1]], text=True)
    assert len(set(parse_names(*urls))) == 4 and other_run.split()[::-1] == parse_names(*urls)
    assert parse_names(urls[1]) == parse_names(*urls)[1:2]


def test_password_change_keeps_name():
    template = "http://admin:{0}@127.0.0.1/Zk3q9XbT?sig={0}"
    assert parse_names(template.format("old")) == parse_names(template.format("new"))


def test_name_tag_depends_on_private_key(monkeypatch, tmp_path):
    before = parse_names("rtsp://127.0.0.1/1234")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert parse_names("rtsp://127.0.0.1/1234") != before
    assert Path("dualview/name-key").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_source_list_accepts_windows_encodings(encoding):
    Path("list").write_bytes(f'tür = {CAMERA_URL} \r\n\r\n"{CAMERA_URL}2"\r\n'.encode(encoding))
    assert [(s.name, s.location) for s in parse_sources(["@list"])] == [
        ("tür", CAMERA_URL),
        ("rtsp://admin:***@127.0.0.1:8554/cam2", f"{CAMERA_URL}2"),
    ]


def test_indirect_source_errors_give_location_but_not_value(monkeypatch):
    monkeypatch.setenv("WRONG", "hunter2")
    monkeypatch.delenv("UNSET", raising=False)
    Path("list").write_text("\nhunter2\n")
    Path("empty").write_text("# nothing\n")
    specs = [
        "env:WRONG",
        "env:UNSET",
        "@list",
        "@empty",
        "@missing",
        f"a={CAMERA_URL}",
        f"a={CAMERA_URL}2",
    ]
    assert list(map(str, parse_sources(specs))) == [
        "env:WRONG: no such file",
        "env:UNSET: the environment variable UNSET is not set",
        "@list, line 2: no such file",
        "@empty: the file lists no sources",
        "@missing: No such file or directory",
        *["a: two sources have this name"] * 2,
    ]


def test_existing_file_takes_precedence_over_name_and_list_syntax():
    for name in ("class=red.jpg", "@home.jpg"):
        Path(name).touch()
    assert parse_names("class=red.jpg", "class=*.jpg", "@home.jpg") == [
        *["class=red.jpg"] * 2,
        "@home.jpg",
    ]


@given(
    st.sampled_from(
        [
            "rtsp://admin:{}@127.0.0.1:554/live",
            "rtsp://me@127.0.0.1:{}@127.0.0.1/live",
            "http://127.0.0.1/cgi?user=a&password={}&x=1",
            "rtspsrc location=rtsp://a:{}@127.0.0.1 ! x",
            "rtspsrc location=rtsp://127.0.0.1 user-pw={} ! x",
            "rtsp:/admin:{}@127.0.0.1",
            "rtsp//admin:{}@127.0.0.1",
            "admin:{}@127.0.0.1:554/live",
            "srtsrc localaddress=127.0.0.1 passphrase = {} ! x",
        ]
    ),
    st.text("@:/?#%!$", max_size=3),
)
def test_passwords_are_masked(template, special_characters):
    text = template.format(f"hunter{special_characters}2x".replace("://", ""))
    for output in (redact(text), repr(parse_sources([text]))):
        assert "hunter" not in output and "2x" not in output and "127.0.0.1" in output
