"""The Host and Origin checks, and the token."""

import logging

import pytest
from platformdirs import user_state_path

from dualview_testing.service import start_service


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Host": "other.test"}, 403),
        ({"Host": "127.0.0.1:["}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:9", "Host": "127.0.0.1:9"}, 200),  # through an SSH tunnel
        ({"Origin": "https://127.0.0.1", "Sec-Fetch-Site": "same-origin"}, 200),  # through a proxy
    ],
)
def test_loopback_checks_host_and_origin(client, headers, expected_status):
    assert client.get("/state", headers=headers).status_code == expected_status


def test_other_address_requires_a_generated_token_that_persists(caplog):
    caplog.set_level(logging.INFO, "dualview")
    with start_service(host="0.0.0.0") as service:
        client = service.client
        token_path = user_state_path("dualview") / "token"
        token = token_path.read_text().strip()
        assert token_path.stat().st_mode & 0o077 == 0
        assert str(token_path) in caplog.text and token not in caplog.text
        paths = client.get("/openapi.json", headers={"Authorization": f"Bearer {token}"}).json()[
            "paths"
        ]
        public_paths = {
            path
            for path in (*paths, "/", "/docs", "/state", "/frame.jpg", "/login", "/static/main.js")
            for method in ("GET", "POST", "PATCH", "DELETE")
            if client.request(method, path).status_code != 401
        }
        assert public_paths == {"/healthz", "/v2/health/live", "/v2/health/ready"}
        assert client.get("/healthz").json() == {"ok": True}
        assert client.get("/state", headers={"Authorization": "Bearer é"}).status_code == 401
        client.post("/login", headers={"Authorization": f"Bearer {token}"})
        assert "sinks" in client.get("/healthz").json()
        assert client.get("/state", headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
    with start_service(host="0.0.0.0") as service:
        assert service.client.get("/state", cookies=client.cookies).ok


def test_explicit_token_also_applies_to_loopback():
    with start_service(token="correct-token") as service:
        assert service.client.get("/state").status_code == 401
        assert service.client.get("/state", headers={"Authorization": "bearer correct-token"}).ok
