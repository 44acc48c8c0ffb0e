"""`--frigate`, with a real broker and a mock of Frigate's API."""

from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

from dualview import Visit
from dualview.server import frigate as frigate_module
from dualview.server.frigate import FrigateBridge, FrigateOptions
from dualview.server.frigate_client import FrigateClient
from dualview.server.frigate_url import FrigateUrl
from dualview.streaming.sinks.broker import Broker
from dualview.streaming.sinks.context import SinkContext
from dualview_testing.fake_backend import create_fake_classifier
from dualview_testing.frigate import START_TIME, build_event, start_frigate
from dualview_testing.servers import create_certificate, start_mqtt_broker
from dualview_testing.service import encode_disc
from dualview_testing.support import find_free_port, wait_until

USERS = {"admin": ("hunter#2", "admin"), "guest": ("hunter3", "viewer")}


@pytest.fixture
def setup(monkeypatch):
    monkeypatch.setattr(frigate_module, "RETRY_SECONDS", 0.05)
    port, events = find_free_port(), []
    classifier = create_fake_classifier(labels=("001.Red_Bird", "green", "blue"))
    with ExitStack() as stack:
        stack.enter_context(start_mqtt_broker(port))
        frigate = stack.enter_context(start_frigate())
        broker = Broker(f"mqtt://127.0.0.1:{port}")
        options = FrigateOptions(
            FrigateUrl(frigate.url), broker, "frigate", ["bird"], {"strict": 1}
        )
        models = SimpleNamespace(classifier=classifier)
        bridge = FrigateBridge(options, models, count(1), SinkContext(), events.append)
        stack.callback(bridge.close)
        yield frigate, bridge, lambda: [each for each in events if isinstance(each, Visit)]


def test_best_labelled_snapshot_sets_the_sub_label(setup):
    frigate, bridge, get_visits = setup

    def send_snapshot(index, color, radius):
        frigate.set_snapshot("1.0-a", encode_disc(color, radius))
        bridge.receive_message(build_event("1.0-a", "update", snapshot_index=index))
        wait_until(
            lambda: getattr(bridge.states.get("1.0-a"), "snapshot_time", 0) == START_TIME + index
        )

    for index, snapshot in enumerate([("unknown", 40), ("red", 40), ("unknown", 40)]):
        send_snapshot(index, *snapshot)
    bridge.receive_message(build_event("1.0-a", "end", snapshot_index=2))
    wait_until(lambda: len(get_visits()) == 2)
    first, last = get_visits()
    assert frigate.sub_labels == [("1.0-a", "Red Bird", first.confidence)]
    assert (first.finished, last.finished, first.id) == (False, True, last.id)
    assert (last.source, last.label, last.end - last.start) == ("feeder", "001.Red_Bird", 9)


def test_unknown_unselected_and_malformed_events_set_nothing(setup):
    frigate, bridge, get_visits = setup
    for event_id, color in (("person", "red"), ("unknown", "unknown"), ("unsure", "red")):
        frigate.set_snapshot(event_id, encode_disc(color))
    frigate.set_snapshot("corrupt", b"text")
    for payload in (
        b"{",
        build_event("../version", "end"),
        build_event("person", "end", label="person"),
        *(build_event(event_id, "end") for event_id in ("gone", "corrupt", "unknown")),
        build_event("unsure", "end", camera="strict"),
    ):
        bridge.receive_message(payload)
    wait_until(lambda: len(get_visits()) == 2)
    assert [visit.label for visit in get_visits()] == [None, None] and not frigate.sub_labels
    assert not [path for path in frigate.server.requests if "person" in path or ".." in path]


def test_event_survives_an_outage(setup):
    frigate, bridge, get_visits = setup
    frigate.add_route("/api/events/a/snapshot.jpg", lambda handler: handler.respond(status=502))
    bridge.receive_message(build_event("a", "end"))
    wait_until(lambda: "502" in bridge.health.error)
    frigate.set_snapshot("a", encode_disc("blue"))
    wait_until(lambda: frigate.sub_labels and not bridge.health.error)
    assert [(visit.label, visit.finished) for visit in get_visits()] == [("blue", True)]


def create_client(frigate, credentials):
    return closing(FrigateClient(FrigateUrl(frigate.url.replace("//", f"//{credentials}@"))))


@pytest.mark.parametrize("uses_tls", [False, True])
def test_client_logs_in_again_when_its_session_expires(uses_tls, monkeypatch):
    certificate = None
    if uses_tls:  # like Frigate's own, it does not name the host
        certificate = create_certificate(Path("frigate.pem").resolve(), "email:frigate")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with (
        start_frigate(USERS, certificate) as frigate,
        create_client(frigate, "admin:hunter%232") as client,
    ):
        frigate.set_snapshot("a", b"jpeg")
        assert client.fetch_snapshot("a") == client.fetch_snapshot("a") == b"jpeg"
        frigate.sessions.clear()
        client.set_sub_label("a", "x" * 101, 1.0000001)
        assert (frigate.sub_labels, frigate.login_count) == ([("a", "x" * 100, 1)], 2)


@pytest.mark.parametrize(
    ("credentials", "expected_message"),
    [("admin:hunter4", "valid USER:PASSWORD"), ("guest:hunter3", "admin role")],
)
def test_rejected_login_is_explained_and_not_repeated(credentials, expected_message):
    with start_frigate(USERS) as frigate, create_client(frigate, credentials) as client:
        frigate.set_snapshot("a", b"")
        for _ in range(2):
            with pytest.raises(OSError, match=expected_message):
                client.set_sub_label("a", "x", 1)
        assert frigate.login_count == 1
