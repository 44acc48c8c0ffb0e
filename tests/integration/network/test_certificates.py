"""https and rtsps, with certificates from openssl."""

import ssl
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from dualview import SourceError
from dualview.streaming.sources import SourceOptions, open_frames
from dualview.system import tls
from dualview_testing.servers import (
    create_certificate,
    read_first_frames,
    start_http_server,
    start_rtsp_camera,
)
from dualview_testing.support import find_free_port, is_listening, wait_until, write_video
from dualview_testing.video import read_all_frames


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """Return certificate paths by role. Only `signed` matches the server's address."""
    directory = tmp_path_factory.mktemp("certificates")
    authority = create_certificate(directory / "authority.pem", "email:ca@127.0.0.1")
    return {
        "authority": authority,
        "signed": create_certificate(directory / "signed.pem", "IP:127.0.0.1", authority),
        "misnamed": create_certificate(directory / "misnamed.pem", "DNS:camera", authority),
        "self_signed": create_certificate(directory / "self_signed.pem", "DNS:camera"),
    }


@contextmanager
def start_rtsps_camera(certificate):
    port = find_free_port()
    tls_settings = {
        "rtspEncryption": "optional",
        "rtspsAddress": f"127.0.0.1:{port}",
        "rtspServerCert": str(certificate),
        "rtspServerKey": str(certificate.with_suffix(".key")),
    }
    with start_rtsp_camera(find_free_port(), "64x48", **tls_settings):
        wait_until(lambda: is_listening(port))
        yield f"rtsps://127.0.0.1:{port}/cam"


@contextmanager
def start_https_camera(certificate):
    write_video("clip.mp4", ["red"])
    with start_http_server(certificate=certificate) as server:
        yield f"{server.url}/clip.mp4"


def get_failure_reason(url):
    with pytest.raises(SourceError) as caught, closing(open_frames(url, SourceOptions())) as frames:
        next(frames)
    return caught.value.reason


@pytest.mark.parametrize("start_camera", [start_https_camera, start_rtsps_camera])
def test_authority_is_trusted_through_system_store_or_ssl_cert_file(
    monkeypatch, certificates, start_camera
):
    with start_camera(certificates["signed"]) as url:
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)
        assert "certificate is not trusted (unable to get local issuer" in get_failure_reason(url)
        monkeypatch.setenv("SSL_CERT_FILE", "missing.pem")
        assert get_failure_reason(url) == "SSL_CERT_FILE names missing.pem, which is not a file"
        monkeypatch.setenv("SSL_CERT_FILE", str(certificates["authority"]))
        assert read_first_frames(url)[0].source == url
        # Simulate a system store that contains the authority.
        monkeypatch.delenv("SSL_CERT_FILE")
        store = ssl.get_default_verify_paths()._replace(cafile=str(certificates["authority"]))
        monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: store)
        assert read_first_frames(url)[0].source == url


def test_system_store_is_default(monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    assert Path(tls.build_ffmpeg_options()["ca_file"]).read_text().count("BEGIN CERTIFICATE") > 10


@pytest.mark.parametrize("start_camera", [start_https_camera, start_rtsps_camera])
@pytest.mark.parametrize(
    ("name", "cause"), [("self_signed", "self"), ("misnamed", "IP address mismatch")]
)
def test_pinned_certificate_is_accepted_for_any_host_name(
    monkeypatch, certificates, start_camera, name, cause
):
    with start_camera(certificates[name]) as url:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificates["authority"]))
        reason = get_failure_reason(url)
        assert f"certificate is not trusted ({cause}" in reason and "SSL_CERT_FILE" in reason
        monkeypatch.setenv("SSL_CERT_FILE", str(certificates[name]))
        assert read_first_frames(url)[0].source == url


def test_ffmpeg_verifies_its_own_rtsps_connection(monkeypatch, certificates):
    """A server could present a trusted certificate only on the verification connection."""
    with start_rtsps_camera(certificates["self_signed"]) as url:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificates["self_signed"]))
        read_first_frames(url)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificates["authority"]))
        monkeypatch.setattr(tls, "get_verified_name", lambda *_: "camera")
        assert get_failure_reason(url)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificates["self_signed"]))
        monkeypatch.setattr(tls, "get_verified_name", lambda *_: "127.0.0.1")
        assert get_failure_reason(url)


@pytest.mark.parametrize(
    ("segment_certificate", "reason"),
    [
        ("signed", None),
        ("self_signed", "certificate is not trusted"),
        (None, "a URL that is not https"),
    ],
)
def test_hls_segment_certificates_are_verified(
    monkeypatch, certificates, segment_certificate, reason
):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates["authority"]))
    write_video("a.ts", ["red"] * 3)
    with (
        start_http_server(certificate=certificates["signed"]) as server,
        start_http_server(certificate=certificates.get(segment_certificate)) as segment_server,
    ):
        Path("a.m3u8").write_text(
            f"#EXTM3U\n#EXTINF:1,\n{segment_server.url}/a.ts\n#EXT-X-ENDLIST\n"
        )
        if reason:
            assert (
                reason in get_failure_reason(f"{server.url}/a.m3u8") and not segment_server.requests
            )
        else:
            assert len(list(open_frames(f"{server.url}/a.m3u8", SourceOptions()))) == 3


def test_redirect_from_https_to_http_is_rejected(monkeypatch, certificates):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates["authority"]))
    with (
        start_http_server(certificate=certificates["signed"]) as server,
        start_http_server() as http_server,
    ):
        headers = {"Location": f"{http_server.url}/clip.mp4"}
        server.routes["/clip.mp4"] = lambda handler: handler.respond(status=302, headers=headers)
        assert "a URL that is not https" in get_failure_reason(f"{server.url}/clip.mp4")
    assert not http_server.requests


def test_requests_ca_bundles_are_not_trusted(monkeypatch, certificates):
    authority = str(certificates["authority"])
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates["self_signed"]))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", authority)
    monkeypatch.setattr("requests.adapters.DEFAULT_CA_BUNDLE_PATH", authority)  # certifi's file
    with start_https_camera(certificates["signed"]) as url:
        assert "certificate is not trusted" in get_failure_reason(url)


def test_pinning_one_server_does_not_disable_name_checks_for_another(monkeypatch, certificates):
    trusted = [certificates[name].read_text() for name in ("authority", "self_signed")]
    Path("trusted.pem").write_text("".join(trusted))
    monkeypatch.setenv("SSL_CERT_FILE", str(Path("trusted.pem").resolve()))
    write_video("a.ts", ["red"] * 3)
    with (
        start_http_server(certificate=certificates["self_signed"]) as server,
        start_http_server(certificate=certificates["misnamed"]) as segment_server,
    ):
        playlist = f"#EXTM3U\n#EXTINF:1,\n{segment_server.url}/a.ts\n#EXT-X-ENDLIST\n"
        Path("a.m3u8").write_text(playlist)
        assert len(read_all_frames(f"{server.url}/a.ts")) == 3
        assert "IP address mismatch" in get_failure_reason(f"{server.url}/a.m3u8")
    assert not segment_server.requests
