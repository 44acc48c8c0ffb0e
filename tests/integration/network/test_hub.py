import hashlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants

from dualview.errors import ModelError
from dualview.formats.lookup import DEFAULT_MODEL
from dualview.models import hub
from dualview.models.backbones import import_classifier
from dualview_testing.support import find_free_port


@pytest.fixture
def use_hub(monkeypatch):
    """Return a function that points the Hub client, with an empty cache, at a loopback port."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("cache").resolve()))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)

    def set_port(port):
        endpoint = f"http://127.0.0.1:{port}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)

    return set_port


@pytest.fixture
def requests(backbone, use_hub):
    """Serve the tiny model from a fake Hub, and yield each request's path and user agent."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            received.append((self.path, self.headers["User-Agent"]))
            file = backbone / self.path.rpartition("/")[2]
            data = file.read_bytes() if file.is_file() else b""
            self.send_response(200 if data else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha256(data).hexdigest())
            self.send_header("Content-Length", len(data))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(data)

        do_HEAD = do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        use_hub(server.server_port)
        yield received
        server.shutdown()


def test_model_is_downloaded_once_without_telemetry(requests):
    torch.manual_seed(0)
    downloaded = import_classifier("hf_hub:owner/tiny").state_dict()
    state = torch.get_rng_state()
    names = {path.removeprefix("/owner/tiny/resolve/main/") for path, _ in requests}
    assert names == {"config.json", "model.safetensors"}
    assert not any("torch/" in agent or "agent/" in agent for _, agent in requests)
    requests.clear()
    torch.manual_seed(0)
    torch.testing.assert_close(import_classifier("hf-hub:owner/tiny").state_dict(), downloaded)
    assert not requests and torch.equal(torch.get_rng_state(), state)
    assert not constants.HF_HUB_OFFLINE and not constants.HF_HUB_DISABLE_TELEMETRY


@pytest.mark.parametrize("name", [DEFAULT_MODEL, "hf-hub:owner/tiny"])
def test_connection_refused_is_reported(name, use_hub):
    use_hub(find_free_port())
    with pytest.raises(ModelError, match=r"not downloaded yet.*cannot be reached.*refused"):
        import_classifier(name)


def test_unresponsive_hub_is_not_retried(use_hub, monkeypatch):
    monkeypatch.setattr(hub, "TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as server:
        use_hub(server.getsockname()[1])
        with pytest.raises(ModelError, match=r"cannot be reached.*timed out"):
            import_classifier("hf-hub:owner/tiny")
        server.setblocking(False)
        server.accept()[0].close()
        with pytest.raises(BlockingIOError):
            server.accept()
