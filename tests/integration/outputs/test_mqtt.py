"""MQTT delivery, authentication and TLS, against mosquitto on loopback."""

import getpass
import json
import signal
import socket
import socketserver
import subprocess
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from dualview import SAMPLE_PHOTO, Result
from dualview.streaming.sinks import mqtt_queue
from dualview.streaming.sinks.broker import Broker
from dualview.streaming.sinks.context import SinkContext
from dualview.streaming.sinks.mqtt import MqttSink
from dualview_testing.servers import QUIET, start_mqtt_broker
from dualview_testing.support import (
    find_free_port,
    is_listening,
    require_programs,
    run_dv_run,
    start_process,
    wait_until,
    write_video,
)

PASSWORD = "hunter#2/x?y@z"


@contextmanager
def start_mosquitto(port, *settings):
    lines = [f"user {getpass.getuser()}", f"listener {port} 127.0.0.1", *settings]
    Path("mosquitto.conf").write_text("\n".join([*lines, "allow_anonymous true", ""]))
    with start_process(["mosquitto", "-c", "mosquitto.conf"], **QUIET) as process:
        wait_until(lambda: is_listening(port))
        yield process


def read_retained_label(port, *options):
    command = [
        "mosquitto_sub",
        "-h",
        "127.0.0.1",
        "-p",
        str(port),
        "-t",
        "+/+",
        "-T",
        "+/available",
        "-C",
        "1",
        "-W",
        "9",
    ]
    return json.loads(subprocess.check_output([*command, *options]))["label"]


def build_label_result(label):
    return Result(label, 0, 1.0, (), 1, None, 1.0, "door", 0, 0.0)


@pytest.fixture(autouse=True)
def shorten_retry_delay(monkeypatch):
    monkeypatch.setattr(mqtt_queue, "MIN_RETRY_SECONDS", 0.05)


def test_last_label_is_retained_after_outage_with_unacknowledged_messages():
    port = find_free_port()
    with start_mosquitto(port) as broker:
        sink = MqttSink(Broker(f"mqtt://127.0.0.1:{port}"), SinkContext())
        sink.send(build_label_result("first"))
        assert read_retained_label(port) == "first"
        broker.send_signal(signal.SIGSTOP)
        sink.send(build_label_result("stale"))
        wait_until(lambda: not sink.process_queue.pending_messages)
    wait_until(lambda: sink.health.error)
    sink.send(build_label_result("last"))
    with start_mosquitto(port):
        sink.close()
        assert read_retained_label(port) == "last"


def test_last_label_is_retained_when_the_queue_overflows(caplog):
    port = find_free_port()
    with start_mosquitto(port, "max_inflight_messages 2") as broker:
        with closing(MqttSink(Broker(f"mqtt://127.0.0.1:{port}"), SinkContext())) as sink:
            broker.send_signal(signal.SIGSTOP)
            for number in range(3010):
                sink.send(build_label_result(str(number)))
            assert len(sink.process_queue.pending_messages) <= 2 * mqtt_queue.MAX_QUEUED_EVENTS + 2
            broker.send_signal(signal.SIGCONT)
        assert read_retained_label(port) == "3009" and not caplog.messages


def test_undelivered_labels_are_logged_on_close(caplog):
    port = find_free_port()
    with start_mosquitto(port):
        sink = MqttSink(Broker(f"mqtt://127.0.0.1:{port}"), SinkContext())
        sink.send(build_label_result("first"))
        wait_until(lambda: sink.process_queue.accepted_count > 1)
    sink.send(build_label_result("last"))
    sink.close()
    assert "may not have received the last labels" in caplog.messages[-1]


def test_run_fails_if_broker_accepted_no_message():
    require_programs("mosquitto_passwd")
    subprocess.run(["mosquitto_passwd", "-c", "-b", "users", "me", PASSWORD], check=True)
    Path("acl").write_text("user me\ntopic readwrite allowed/#\n")
    port = find_free_port()

    def run_with_login(password, topic):
        result = run_dv_run(
            SAMPLE_PHOTO, "--mqtt", f"mqtt://me:{password}@127.0.0.1:{port}/{topic}"
        )
        assert result.stdout.count("\n") == 1 and "hunter" not in result.output
        return result.exit_code, result.stderr.splitlines()[-1].partition("accepted no message: ")[
            2
        ]

    assert run_with_login(PASSWORD, "allowed") == (1, "cannot connect: Connection refused")
    with start_mosquitto(port, "password_file users", "acl_file acl"):
        assert run_with_login("hunter3", "allowed") == (1, "connection rejected: Not authorized")
        assert run_with_login(PASSWORD, "denied") == (1, "message rejected: Not authorized")
        assert run_with_login(PASSWORD, "allowed") == (0, "")
        assert read_retained_label(port, "-u", "me", "-P", PASSWORD)


@pytest.mark.parametrize(
    "rejection", [b"\x20\x02\x00\x01", b""], ids=["reason code", "disconnection"]
)
def test_client_falls_back_to_mqtt_311(rejection):
    port = find_free_port()

    class Mqtt311Proxy(socketserver.BaseRequestHandler):
        """Proxies only MQTT 3.1.1 to mosquitto, assuming one reply per request."""

        def handle(self):
            request = self.request.recv(4096)
            if b"MQTT\x05" in request:
                self.request.sendall(rejection)
                return
            with socket.create_connection(("127.0.0.1", port)) as upstream:
                while request:
                    upstream.sendall(request)
                    self.request.sendall(upstream.recv(4096))
                    request = self.request.recv(4096)

    with start_mosquitto(port), socketserver.TCPServer(("127.0.0.1", 0), Mqtt311Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        with closing(
            MqttSink(Broker(f"mqtt://127.0.0.1:{proxy.server_address[1]}"), SinkContext())
        ) as sink:
            sink.send(build_label_result("wren"))
        proxy.shutdown()
        assert read_retained_label(port) == "wren"


@pytest.mark.parametrize(
    ("name", "trusted", "expected_error"),
    [
        ("IP:127.0.0.1", True, ""),
        ("IP:127.0.0.1", False, "certificate is not trusted (self"),
        ("DNS:localhost", True, "certificate is not trusted (IP address mismatch"),
    ],
)
def test_mqtts_verifies_the_certificate(name, trusted, expected_error, monkeypatch):
    require_programs("openssl")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=broker"
    )
    command += f" -addext subjectAltName={name} -keyout key.pem -out cert.pem"
    subprocess.run(command.split(), check=True, **QUIET)
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(Path("cert.pem").resolve()))
    port = find_free_port()
    with start_mosquitto(port, "certfile cert.pem", "keyfile key.pem"):
        result = run_dv_run(SAMPLE_PHOTO, "--mqtt", f"mqtts://127.0.0.1:{port}")
    assert result.exit_code == (1 if expected_error else 0) and expected_error in result.stderr


def test_label_changes_are_published_after_an_outage(classifier):
    port = find_free_port()
    video = write_video("a+#.mp4", ["red"] * 3 + ["blue"] * 3 + ["green"])
    first, *results = classifier.stream(video)
    with closing(MqttSink(Broker(f"mqtt://127.0.0.1:{port}/site/door"), SinkContext())) as sink:
        sink.send(first)  # no broker yet
        subscribe_command = [
            "mosquitto_sub",
            "-h",
            "127.0.0.1",
            "-p",
            port,
            "-t",
            "site/door/+",
            "-T",
            "+/+/available",
            "-v",
        ]
        with (
            start_mqtt_broker(port),
            start_process(subscribe_command, stdout=subprocess.PIPE, text=True) as subscriber,
        ):
            messages = [subscriber.stdout.readline()]
            for result in results:
                sink.send(result)
            messages += [subscriber.stdout.readline() for _ in range(2)]
    topics, payloads = zip(*(line.split(" ", 1) for line in messages), strict=True)
    assert set(topics) == {"site/door/a%2B%23.mp4"}
    assert [json.loads(payload)["label"] for payload in payloads] == ["red", "blue", "green"]
