"""MQTT availability, visit events and Home Assistant discovery, against mosquitto."""

import json
import subprocess
from contextlib import ExitStack, closing, contextmanager

import cv2
import numpy as np
import pytest
from paho.mqtt import publish
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from dualview import Visit
from dualview.imaging.lazy_image import LazyImage
from dualview.streaming.sinks import home_assistant, mqtt_queue
from dualview.streaming.sinks.broker import Broker
from dualview.streaming.sinks.mqtt import MqttSink
from dualview_testing import tiny
from dualview_testing.servers import QUIET, start_mqtt_broker, start_rtsp_camera
from dualview_testing.sinks import (
    create_live_context,
)
from dualview_testing.support import (
    ROOT,
    build_command_line,
    find_free_port,
    start_process,
    wait_until,
)


@contextmanager
def collect_messages(port):
    """Subscribe to every topic, and yield the list to which messages are appended."""
    messages = []
    client = Client(CallbackAPIVersion.VERSION2)
    client.on_message = lambda _client, _data, message: messages.append(message)
    subscribed = []
    client.on_subscribe = lambda *_: subscribed.append(True)
    client.connect("127.0.0.1", port)
    client.subscribe("#")
    client.loop_start()
    wait_until(lambda: subscribed)
    try:
        yield messages
    finally:
        client.disconnect()
        client.loop_stop()


def read_retained_messages(port):
    with collect_messages(port) as messages:
        publish.single("end", hostname="127.0.0.1", port=port)
        wait_until(lambda: any(message.topic == "end" for message in messages))
    return {message.topic: message.payload for message in messages if message.retain}


def read_availability(port):
    """Return the process's availability, the camera's, and whether a label is retained."""
    topics = read_retained_messages(port)
    label = json.loads(topics.get("dualview/door", "{}")).get("label")
    return topics.get("dualview/available"), topics.get("dualview/door/available"), bool(label)


def build_large_visit(label, finished):
    image = np.full((900, 1200, 3), 200, np.uint8)
    return Visit("door", 7, label, 0, 0.9, (), 1.0, 2.0, (0, 0, 9, 9), LazyImage(image), finished)


def create_mqtt_sink(port, **options):
    return MqttSink(Broker(f"mqtt://127.0.0.1:{port}"), create_live_context(), **options)


def test_retained_state_follows_camera_broker_and_process_failures():
    camera_port, port = find_free_port(), find_free_port()
    arguments = f"door=rtsp://127.0.0.1:{camera_port}/cam", "--mqtt", f"mqtt://127.0.0.1:{port}"
    command = build_command_line("run", *arguments, "--model", tiny.BUNDLE, "--home-assistant")
    with ExitStack() as stack:
        broker = stack.enter_context(start_mqtt_broker(port))
        camera = stack.enter_context(start_rtsp_camera(camera_port))
        process = stack.enter_context(start_process(command, **QUIET))
        wait_until(lambda: read_availability(port) == (b"online", b"online", True))
        camera.kill()
        wait_until(lambda: read_availability(port) == (b"online", b"offline", False), 10)
        broker.kill()
        stack.enter_context(start_rtsp_camera(camera_port))
        stack.enter_context(start_mqtt_broker(port))
        wait_until(lambda: read_availability(port) == (b"online", b"online", True), 10)
        assert (
            sum(topic.startswith("homeassistant/device/") for topic in read_retained_messages(port))
            == 1
        )
        process.kill()
        wait_until(lambda: read_availability(port)[:2] == (b"offline", b"offline"), 10)


def test_visit_publishes_events_and_image_and_close_publishes_offline():
    port = find_free_port()
    with start_mqtt_broker(port), collect_messages(port) as messages:
        with closing(create_mqtt_sink(port)) as sink:
            for label, finished in (("wren", False), ("tit", False), ("tit", True)):
                sink.send(build_large_visit(label, finished))
        retained_messages = read_retained_messages(port)
    events = [json.loads(m.payload) for m in messages if m.topic == "dualview/door/events"]
    assert [(e["event_type"], e["label"]) for e in events] == [
        ("new", "wren"),
        ("update", "tit"),
        ("end", "tit"),
    ]
    image = cv2.imdecode(
        np.frombuffer(retained_messages["dualview/door/picture"], np.uint8), cv2.IMREAD_COLOR
    )
    assert image.shape == (480, 640, 3) and "dualview/door/events" not in retained_messages
    assert (
        retained_messages["dualview/available"]
        == retained_messages["dualview/door/available"]
        == b"offline"
    )


def test_events_are_queued_while_broker_is_unavailable(monkeypatch):
    monkeypatch.setattr(mqtt_queue, "MIN_RETRY_SECONDS", 60)
    port = find_free_port()
    sink = create_mqtt_sink(port)
    sink.send(build_large_visit("wren", True))
    assert sink.health.error
    with start_mqtt_broker(port), collect_messages(port) as messages:
        sink.close()
        wait_until(lambda: any(message.topic.endswith("/events") for message in messages))


def test_discovery_is_republished_when_home_assistant_starts():
    port = find_free_port()

    def count_discovery_messages():
        return sum(message.topic.endswith("/config") for message in messages)

    with (
        start_mqtt_broker(port),
        collect_messages(port) as messages,
        closing(create_mqtt_sink(port, discovery=True)),
    ):
        wait_until(
            lambda: (
                count_discovery_messages()
                and any(m.topic == "dualview/available" for m in messages)
            )
        )
        initial_count = count_discovery_messages()
        publish.single("homeassistant/status", "online", hostname="127.0.0.1", port=port)
        wait_until(lambda: count_discovery_messages() > initial_count)


def test_discovery_message_passes_home_assistant_schemas():
    python = ROOT / ".tools/home-assistant/bin/python"
    if not python.with_name("hass").exists():
        pytest.skip("Home Assistant is not installed; see tests/setup.sh")
    topic, device = home_assistant.build_discovery_message(
        "rtsp://127.0.0.1/é {{x}}", "dualview/rtsp%3A"
    )
    label = json.dumps({"label": "{{ 1 + 1 }}", "confidence": 0.5})
    command = [python, "-I", ROOT / "testing/dualview_testing/home_assistant.py", topic, label]
    output_lines = subprocess.check_output(
        command, input=json.dumps(device), text=True
    ).splitlines()
    assert output_lines[0] == "{{ 1 + 1 }}" and json.loads(output_lines[1]) == {"confidence": 0.5}
