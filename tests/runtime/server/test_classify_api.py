"""`POST /v1/classify`, and the limits of the inference queue."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import cv2
import pytest

from dualview.server import access, http_server, inference_service
from dualview.server.pixel_budget import PixelBudget
from dualview.server.schemas import ResultReply
from dualview_testing.fake_backend import create_fake_classifier, draw_background, draw_discs
from dualview_testing.service import Client, encode_disc, start_service
from dualview_testing.support import wait_until

RED = encode_disc("red")


def test_result_equals_the_classifiers(client):
    frame = draw_discs(draw_background(), ("blue", 300, 200, 60))
    response = client.post("/v1/classify", data=cv2.imencode(".png", frame)[1].tobytes())
    (result,) = response.json()["results"]
    expected = create_fake_classifier()(frame).to_json()
    assert result == expected | {"latency_ms": result["latency_ms"]} and result["label"] == "blue"
    assert list(result) == list(ResultReply.model_fields)
    strict = client.post("/v1/classify?min_confidence=1", data=RED).json()
    assert strict["results"][0]["label"] is None


def test_each_box_gets_a_result(client):
    frame = draw_discs(draw_background(), ("red", 100, 100, 30), ("green", 400, 200, 30))
    files = {"image": ("a.png", cv2.imencode(".png", frame)[1].tobytes())}
    for boxes, expected in (
        ("[[370,170,430,230], [70,70,130.5,130]]", ["green", "red"]),
        ("[]", []),
    ):
        results = client.post("/v1/classify", data={"boxes": boxes}, files=files).json()["results"]
        assert [(each["source"], each["label"]) for each in results] == [
            ("a.png", label) for label in expected
        ]


@pytest.mark.parametrize(
    ("request_options", "expected_status", "expected_message"),
    [
        ({"data": b""}, 400, "is empty"),
        ({"data": b"text"}, 400, "not a readable image"),
        ({"data": RED[:200]}, 400, "truncated"),
        ({"data": RED, "params": {"min_confidence": "nan"}}, 422, "min_confidence"),
        ({"data": RED, "params": {"boxes": "[]"}}, 400, "multipart"),
        ({"data": RED, "headers": {"Content-Encoding": "gzip"}}, 415, "gzip"),
        ({"data": RED, "headers": {"Content-Type": "multipart/form-data"}}, 400, "boundary"),
        ({"files": {"a": RED, "b": RED}}, 400, "one image file"),
        ({"files": {"image": RED}, "data": {"box": "[]"}}, 400, "'box'"),
        ({"files": {"image": RED}, "data": {"boxes": "[1,2,3,4]"}}, 400, "[[x0"),
        ({"files": {"image": RED}, "data": {"boxes": "[[900,0,999,9]]"}}, 400, "box 0"),
        ({"files": {"image": RED}, "data": {"boxes": str([[0, 0, 9, 9]] * 1001)}}, 400, "1000"),
    ],
)
def test_invalid_request_names_its_cause(
    client, request_options, expected_status, expected_message
):
    response = client.post("/v1/classify", **request_options)
    assert response.status_code == expected_status and expected_message in response.json()["error"]


def test_oversized_body_is_refused_before_it_is_sent(client):
    with closing(HTTPConnection("127.0.0.1", client.port, timeout=5)) as connection:
        connection.request("POST", "/v1/classify", headers={"Content-Length": "64000001"})
        assert connection.getresponse().status == 413


def test_chunked_body_has_the_same_limits(client, monkeypatch):
    monkeypatch.setattr(access, "MAX_BODY_BYTES", 10)
    assert client.post("/v1/classify", data=iter([bytes(8)] * 2)).status_code == 413
    monkeypatch.setattr(inference_service, "MAX_QUEUED_BYTES", 4)
    assert client.post("/v1/classify", data=iter([bytes(8)])).status_code == 503


def test_full_queue_gets_retry_after_and_recovers():
    with start_service(max_queue=1) as service:
        client = service.client
        with socket.create_connection(("127.0.0.1", client.port)) as uploading:
            uploading.sendall(
                b"POST /v1/classify HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 9\r\n\r\n"
            )
            wait_until(lambda: "dualview_request_queue 1.0" in client.get("/metrics").text)
            response = client.post("/v1/classify", data=RED)
            assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
        wait_until(lambda: client.post("/v1/classify", data=RED).ok)


def test_concurrent_requests_share_a_batch():
    batches = []
    classifier = create_fake_classifier(batches=batches)
    colors = ["red", "green", "blue", "red", "green"]

    def request_label(color):
        with Client(service.client.port) as client:
            return client.post("/v1/classify", data=encode_disc(color)).json()["results"][0][
                "label"
            ]

    with start_service(classifier) as service, ThreadPoolExecutor(5) as pool:
        with classifier._lock:  # blocks the first request's batch
            labels = pool.map(request_label, colors[:1])
            wait_until(lambda: classifier._batcher.has_leader)
            other_labels = pool.map(request_label, colors[1:])
            wait_until(lambda: len(classifier._batcher.other_calls) == 4)
        assert [*labels, *other_labels] == colors
    assert batches == [("global", 1), ("global", 4)]


def test_shutdown_does_not_wait_for_a_running_request(monkeypatch):
    monkeypatch.setattr(http_server, "DRAIN_TIMEOUT_SECONDS", 0.01)
    classifier = create_fake_classifier()
    with ThreadPoolExecutor(1) as pool, classifier._lock:  # blocks the request's batch
        with start_service(classifier) as service:
            response = pool.submit(service.client.post, "/v1/classify", data=RED)
            wait_until(lambda: classifier._batcher.has_leader)
        assert response.result().status_code == 503
        assert "shutting down" in response.result().json()["error"]


def test_request_waits_for_the_decode_budget(monkeypatch):
    budget = PixelBudget(120 * 120)  # the size of RED
    monkeypatch.setattr(inference_service, "DECODE_BUDGET", budget)
    batches = []
    with (
        start_service(create_fake_classifier(batches=batches)) as service,
        ThreadPoolExecutor(1) as pool,
    ):
        with budget.reserve_pixels(1):
            response = pool.submit(service.client.post, "/v1/classify", data=RED)
            wait_until(budget.admission_lock.locked)
            assert not batches
        assert response.result().ok and budget.reserved_count == 0
