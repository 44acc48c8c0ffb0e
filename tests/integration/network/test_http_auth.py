"""HTTP Basic and Digest authentication."""

import base64
import hashlib
import time
from itertools import islice
from urllib.request import parse_http_list, parse_keqv_list

import cv2
import pytest

import dualview
from dualview import SourceError
from dualview.streaming.sources.backoff import ReconnectBackoff
from dualview.streaming.sources.source_frame import AuthenticationError
from dualview_testing import tiny
from dualview_testing.servers import start_http_server
from dualview_testing.support import wait_until
from dualview_testing.video import read_all_frames

JPEG = cv2.imencode(".jpg", tiny.draw_shape("green", 0))[1].tobytes()


@pytest.fixture(scope="module")
def classifier():
    with dualview.load(tiny.BUNDLE, backend="onnxruntime") as opened:
        yield opened


@pytest.fixture
def server():
    with start_http_server() as server:
        yield server


def read_labels(classifier, url, **options):
    """Return the labels of a finite source. The limit ends a source that wrongly repeats."""
    with classifier.stream(url, **options) as stream:
        return [result.label for result in islice(stream, 3)]


def create_basic_route(password):
    def route(handler):
        expected = f"Basic {base64.b64encode(f'admin:{password}'.encode()).decode()}"
        if handler.headers["Authorization"] == expected:
            handler.respond(JPEG)
        else:
            handler.respond(status=401, headers={"WWW-Authenticate": 'Basic realm="cam"'})

    return route


def create_digest_route(password):
    def compute_md5(*parts):
        return hashlib.md5(":".join(parts).encode()).hexdigest()

    def route(handler):
        if authorization := handler.headers["Authorization"]:
            fields = parse_keqv_list(parse_http_list(authorization.removeprefix("Digest ")))
            middle = "n", fields["nc"], fields["cnonce"], "auth"
            expected = compute_md5(
                compute_md5("admin", "cam", password), *middle, compute_md5("GET", handler.path)
            )
            if fields["response"] == expected:
                return handler.respond(JPEG)
        challenge = 'Digest realm="cam", nonce="n", qop="auth"'
        return handler.respond(status=401, headers={"WWW-Authenticate": challenge})

    return route


@pytest.mark.parametrize("create_route", [create_basic_route, create_digest_route])
@pytest.mark.parametrize("password", ["a#b", "a/b", "a?b", "a@b", "12#b", "a%b/?#"])
def test_raw_password_authenticates(classifier, server, create_route, password):
    server.routes["/snap.jpg"] = create_route(password)
    url = server.url.replace("//", f"//admin:{password}@")
    assert read_labels(classifier, f"{url}/snap.jpg") == ["green"]
    assert set(server.requests) == {"/snap.jpg"}


def test_password_is_not_sent_to_redirect_target_on_another_server(classifier, server):
    with start_http_server() as other_server:
        other_server.routes["/snap.jpg"] = create_basic_route("hunter2")
        redirect_headers = {"Location": f"{other_server.url}/snap.jpg"}
        server.routes["/snap.jpg"] = lambda handler: handler.respond(
            status=302, headers=redirect_headers
        )
        with pytest.raises(SourceError, match="refused the login"):
            read_labels(classifier, server.url.replace("//", "//admin:hunter2@") + "/snap.jpg")
    assert len(other_server.requests) == 1


def test_wrong_password_is_sent_once_and_uses_long_backoff(classifier, server, caplog):
    server.routes["/video"] = create_digest_route("correct")
    with classifier.stream(server.url.replace("//", "//admin:wrong@") + "/video"):
        wait_until(lambda: "refused the login" in caplog.text)
        time.sleep(0.4)  # any other failure would have been retried twice
    assert len(server.requests) == 2  # the first request receives the challenge
    backoff = ReconnectBackoff("door")
    failure = AuthenticationError("door", "refused")
    assert sum(backoff.record_failure(failure, failure.reason) for _ in range(26)) > 24 * 3600


def add_userinfo(url, password):
    return url.replace("//", f"//admin:{password}@")


@pytest.mark.parametrize("create_route", [create_basic_route, create_digest_route])
def test_non_ascii_password_is_sent_as_utf8(server, create_route):
    server.routes["/snap.jpg"] = create_route("tür")
    assert len(read_all_frames(add_userinfo(server.url, "tür") + "/snap.jpg")) == 1


@pytest.mark.parametrize("create_route", [create_basic_route, create_digest_route])
def test_redirect_after_login_carries_no_credentials(server, create_route):
    def redirect_after_login(handler):
        if handler.headers["Authorization"]:
            handler.respond(status=302, headers={"Location": f"{other_server.url}/snap.jpg"})
        else:
            create_route("hunter2")(handler)

    def record_and_challenge(handler):
        authorizations.append(handler.headers["Authorization"])
        create_route("hunter2")(handler)

    authorizations = []
    with start_http_server() as other_server, pytest.raises(AuthenticationError):
        server.routes["/snap.jpg"] = redirect_after_login
        other_server.routes["/snap.jpg"] = record_and_challenge
        read_all_frames(add_userinfo(server.url, "hunter2") + "/snap.jpg")
    assert authorizations == [None]


def test_md5_digest_is_selected_among_several_challenges(server):
    def route(handler):
        if handler.headers["Authorization"]:
            return create_digest_route("hunter2")(handler)
        handler.send_response(401)
        for algorithm in ("SHA-512-256", "MD5"):
            challenge = f'Digest realm="cam", nonce="n", qop="auth", algorithm={algorithm}'
            handler.send_header("WWW-Authenticate", challenge)
        handler.send_header("WWW-Authenticate", 'Basic realm="cam"')
        return handler.end_headers()

    server.routes["/snap.jpg"] = route
    assert len(read_all_frames(add_userinfo(server.url, "hunter2") + "/snap.jpg")) == 1


@pytest.mark.parametrize("fields", ['realm="cam"', 'realm="cam", nonce="n", algorithm=OTHER'])
def test_unusable_digest_challenge_sends_no_credentials(server, fields):
    headers = {"WWW-Authenticate": f"Digest {fields}"}
    server.routes["/snap.jpg"] = lambda handler: handler.respond(status=401, headers=headers)
    with pytest.raises(SourceError, match="Digest challenge is incomplete or unsupported"):
        read_all_frames(add_userinfo(server.url, "hunter2") + "/snap.jpg")
    assert len(server.requests) == 1


@pytest.mark.parametrize("path", ["/snap.jpg", "/redirect"])
def test_netrc_is_ignored(server, monkeypatch, tmp_path, path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login admin password hunter2\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    headers = {"Location": "/snap.jpg"}
    server.routes["/redirect"] = lambda handler: handler.respond(status=302, headers=headers)
    server.routes["/snap.jpg"] = create_basic_route("hunter2")
    with pytest.raises(AuthenticationError):
        read_all_frames(server.url + path)
