"""A mock of Frigate's HTTP API, and its MQTT event messages.

It follows frigate/api/{auth,event,media}.py and frigate/track/object_processing.py of version 0.19.
"""

import json
import secrets
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

from dualview_testing.servers import start_http_server

START_TIME = 1_800_000_000.0


def build_event(event_id, event_type, label="bird", snapshot_index=0, camera="feeder"):
    """Return the payload of a message on `frigate/events`."""
    after = {
        "id": event_id,
        "camera": camera,
        "label": label,
        "sub_label": None,
        "false_positive": False,
        "start_time": START_TIME,
        "frame_time": START_TIME + 5,
        "end_time": START_TIME + 9 if event_type == "end" else None,
        "box": [1, 2, 30, 40],
        "snapshot": {"frame_time": START_TIME + snapshot_index, "box": [10, 20, 110, 120]},
    }
    return json.dumps({"type": event_type, "before": after, "after": after}).encode()


class MockFrigate:
    """The routes and state of the mock.

    Attributes:
        users: The (password, role) of each user. If it is empty, the port is open.
        sessions: The role of each valid session cookie.
        sub_labels: Each accepted (event ID, label, score).
    """

    def __init__(self, server, users):
        self.server = server
        self.url = server.url
        self.users = users
        self.sessions = {}
        self.sub_labels = []
        self.login_count = 0
        server.routes["/api/login"] = self.handle_login
        self.add_route("/api/version", lambda handler: handler.respond(b"0.19.0"))

    def add_route(self, path, respond, needs_admin=False):
        def handle(handler):
            cookie = handler.headers.get("Cookie", "").removeprefix("frigate_token=")
            role = self.sessions.get(cookie) if self.users else "admin"
            if role is None or (needs_admin and role != "admin"):
                handler.respond(status=401 if role is None else 403)
            else:
                respond(handler)

        self.server.routes[path] = handle

    def set_snapshot(self, event_id, jpeg):
        """Create the event, or replace its snapshot."""

        def send_snapshot(handler):
            query = dict(parse_qsl(urlsplit(handler.path).query))
            is_clean_crop = query.items() >= {"crop": "1", "bbox": "0", "timestamp": "0"}.items()
            handler.respond(jpeg if is_clean_crop else b"")

        def set_sub_label(handler):
            record = json.loads(handler.body)
            label, score = record["subLabel"], record["subLabelScore"]
            is_valid = handler.command == "POST" and len(label) <= 100 and 0 < score <= 1
            if is_valid:
                self.sub_labels.append((event_id, label, score))
            handler.respond(b"{}", 200 if is_valid else 422)

        self.add_route(f"/api/events/{event_id}/snapshot.jpg", send_snapshot)
        self.add_route(f"/api/events/{event_id}/sub_label", set_sub_label, needs_admin=True)

    def handle_login(self, handler):
        self.login_count += 1
        record = json.loads(handler.body)
        password, role = self.users.get(record["user"], (None, None))
        if password != record["password"]:
            handler.respond(b'{"message": "Login failed"}', 401)
            return
        self.sessions[session := secrets.token_hex(8)] = role
        handler.respond(
            headers={"Set-Cookie": f"frigate_token={session}; HttpOnly; Path=/; Secure"}
        )


@contextmanager
def start_frigate(users=None, certificate=None):
    with start_http_server(certificate=certificate) as server:
        yield MockFrigate(server, users or {})
