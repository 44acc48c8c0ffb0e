"""RTSP, HTTP and MQTT servers on loopback, and a headless browser."""

import base64
import hashlib
import json
import os
import shutil
import ssl
import subprocess
import tempfile
import threading
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path

from dualview import SourceError
from dualview.streaming.sources import SourceOptions, open_frames
from dualview_testing.support import is_listening, require_programs, start_process, wait_until

BROWSER_FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
BROWSER_FLAGS += ["--disable-background-networking", "--disable-component-update"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "stdin": subprocess.DEVNULL}
H264 = "-pix_fmt yuv420p -c:v libx264 -g 10 -preset ultrafast -tune zerolatency"


def run_ffmpeg(arguments, directory="."):
    require_programs("ffmpeg")
    command = ["ffmpeg", "-nostdin", "-y", "-v", "error", *arguments.split()]
    subprocess.run(command, cwd=directory, check=True)


def create_certificate(path, alternative_name, issuer=None):
    """Write a certificate to `path`, and its key to the same path with the suffix `.key`.

    Args:
        path: The output file. Its stem is the common name.
        alternative_name: The subjectAltName, such as `IP:127.0.0.1`.
        issuer: The path of the signing certificate, or None for a self-signed one.
    """
    require_programs("openssl")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    files = ["-keyout", path.with_suffix(".key"), "-out", path]
    arguments = [
        "-subj",
        f"/CN={path.stem}",
        "-addext",
        f"subjectAltName={alternative_name}",
        *files,
    ]
    if issuer:
        arguments += ["-CA", issuer, "-CAkey", issuer.with_suffix(".key")]
    subprocess.run([*command.split(), *arguments], check=True, **QUIET)
    return path


@contextmanager
def start_rtsp_camera(port, size="160x120", password=None, rate=20, **overrides):
    """Publish a test pattern at rtsp://127.0.0.1:PORT/cam, and yield the mediamtx process.

    Args:
        port: The RTSP port.
        size: The frame size, as WIDTHxHEIGHT.
        password: If set, readers must log in as `viewer` with this password.
        rate: Frames per second.
        **overrides: Settings for mediamtx.yml.
    """
    reader = {"user": "any"}
    if password:  # hashed, since mediamtx rejects most punctuation in a plain-text password
        digest = base64.b64encode(hashlib.sha256(password.encode()).digest()).decode()
        reader = {"user": "viewer", "pass": f"sha256:{digest}"}
    settings = {
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
        "readTimeout": "60s",
        "authInternalUsers": [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {**reader, "permissions": [{"action": "read"}]},
        ],
        "paths": {"all_others": {}},
        **overrides,
    }
    publish_command = (
        f"ffmpeg -re -f lavfi -i testsrc=size={size}:rate={rate} {H264} -f rtsp "
        f"-rtsp_transport {settings['rtspTransports'][0]} rtsp://127.0.0.1:{port}/cam"
    )
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "mediamtx.yml").write_text(json.dumps(settings))
        with start_process(["mediamtx"], cwd=directory, **QUIET) as server:
            wait_until(lambda: is_listening(port))
            with start_process(publish_command.split(), **QUIET):
                yield server


class RouteHandler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        route = self.server.routes.get(self.path.partition("?")[0])
        with suppress(ConnectionError, ssl.SSLError):  # the client disconnected
            if route:
                route(self)
            else:
                super().do_GET()

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def respond(self, body=b"", status=200, headers=None, send_length=True):
        """Send a response. `send_length=False` omits Content-Length, as a live stream does."""
        self.send_response(status)
        if send_length:
            self.send_header("Content-Length", str(len(body)))
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def start_http_server(directory=".", certificate=None):
    """Serve `directory`, over HTTPS if `certificate` is set, and yield the server.

    The server has three extra attributes: `url`; `requests`, the list of requested paths; and
    `routes`, which maps a path to a function that takes the `RouteHandler` and responds.
    """
    handler = partial(RouteHandler, directory=Path(directory).resolve())
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
        server.requests = []
        server.routes = {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def read_first_frames(url, count=1, **options):
    """Return the first `count` frames of `url`, and retry while the server is starting."""

    def try_read_frames():
        with suppress(SourceError), closing(open_frames(url, SourceOptions(**options))) as frames:
            return list(islice(frames, count))
        return None

    return wait_until(try_read_frames)


@contextmanager
def start_mqtt_broker(port):
    # With no configuration file mosquitto listens only on loopback.
    with start_process(["mosquitto", "-p", port], **QUIET) as broker:
        wait_until(lambda: is_listening(port))
        yield broker


def render_page(url, screenshot):
    """Load `url` in Chromium, save a PNG to `screenshot`, and return the DOM after scripts ran."""
    require_programs("chromium")
    flags = f"--headless {' '.join(BROWSER_FLAGS)} --timeout=3000 --window-size=1000,800"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        outputs = f"--user-data-dir={profile}", f"--screenshot={screenshot}", "--dump-dom"
        command = [
            shutil.which("chromium"),
            *flags.split(),
            "--virtual-time-budget=2000",
            *outputs,
            url,
        ]
        return subprocess.run(command, capture_output=True, text=True, timeout=90).stdout
