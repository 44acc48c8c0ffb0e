"""A client for Frigate's HTTP API, on its open port or with its login."""

import math
import time
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

import requests

from dualview.server.access import MAX_BODY_BYTES
from dualview.server.frigate_url import FrigateUrl
from dualview.streaming.sources.network.http_adapter import TransportAdapter
from dualview.streaming.sources.network.http_client import sanitize_library_output

TIMEOUT_SECONDS = 10
LOGIN_RETRY_SECONDS = 60  # Frigate can rate-limit failed logins
MAX_SUB_LABEL_LENGTH = 100
SNAPSHOT_QUERY = "crop=1&bbox=0&timestamp=0&quality=95"
STATUS_HINTS = {
    HTTPStatus.BAD_REQUEST: "; port 8971 needs https unless TLS is disabled",
    HTTPStatus.UNAUTHORIZED: "; put a valid USER:PASSWORD@ in the URL",
    HTTPStatus.FORBIDDEN: "; the user needs the admin role",
}


class FrigateClient:
    """Sends requests from one thread. Each method raises `OSError`, with no secret, on failure."""

    def __init__(self, url: FrigateUrl) -> None:
        self.url = url
        self.login_failed_at = -math.inf
        self.session = requests.Session()
        self.session.trust_env = False  # ignore ~/.netrc
        self.session.headers["Connection"] = "close"  # events are minutes apart
        for prefix in ("http://", "https://"):
            self.session.mount(prefix, TransportAdapter(TIMEOUT_SECONDS))

    def close(self) -> None:
        self.session.close()

    def check_connection(self) -> None:
        self.require_success(*self.call_api("GET", "version"))

    def fetch_snapshot(self, event_id: str) -> bytes | None:
        """Return the event's best frame as a JPEG crop, or None if Frigate has none."""
        path = f"events/{quote(event_id, safe='')}/snapshot.jpg?{SNAPSHOT_QUERY}"
        status, body = self.call_api("GET", path)
        return None if status == HTTPStatus.NOT_FOUND else self.require_success(status, body)

    def set_sub_label(self, event_id: str, label: str, score: float) -> None:
        """Set the event's sub label, unless Frigate has discarded the event."""
        record = {"subLabel": label[:MAX_SUB_LABEL_LENGTH], "subLabelScore": min(score, 1.0)}
        status, body = self.call_api("POST", f"events/{quote(event_id, safe='')}/sub_label", record)
        if status != HTTPStatus.NOT_FOUND:
            self.require_success(status, body)

    def require_success(self, status: int, body: bytes) -> bytes:
        if status != HTTPStatus.OK:
            hint = next((text for code, text in STATUS_HINTS.items() if code == status), "")
            raise OSError(f"Frigate responded with status {status}{hint}")
        return body

    def call_api(self, method: str, path: str, record: Any = None) -> tuple[int, bytes]:
        """Return the status and body. Log in if there is no session, or it has expired."""
        status, body = self.send_request(method, path, record)
        can_log_in = time.monotonic() - self.login_failed_at > LOGIN_RETRY_SECONDS
        if status == HTTPStatus.UNAUTHORIZED and self.url.user and can_log_in:
            credentials = {"user": self.url.user, "password": self.url.password}
            if self.send_request("POST", "login", credentials)[0] == HTTPStatus.OK:
                # A cookie that is marked Secure would not be returned over plain HTTP.
                for cookie in self.session.cookies:
                    cookie.secure = False
                return self.send_request(method, path, record)
            self.login_failed_at = time.monotonic()
        return status, body

    def send_request(self, method: str, path: str, record: Any) -> tuple[int, bytes]:
        url = f"{self.url.base}/api/{path}"
        with (
            sanitize_library_output(),
            self.session.request(
                method, url, json=record, allow_redirects=False, stream=True
            ) as response,
        ):
            return response.status_code, response.raw.read(MAX_BODY_BYTES, decode_content=True)
