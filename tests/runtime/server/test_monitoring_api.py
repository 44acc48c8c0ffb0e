"""/healthz, /metrics and the endpoints that the page polls."""

import socket

from dualview import SAMPLE_PHOTO, SourceError, Visit
from dualview.server.live_state import LiveState
from dualview.streaming.sinks.context import SinkContext
from dualview_testing.service import start_service
from dualview_testing.sinks import record_result


def test_health_and_metrics_include_sinks_and_visits():
    with start_service() as service:
        client = service.client
        service.context.stats.record_visit(Visit("a", 1, None, None, 0, (), 0, 1, (0,) * 4, None))
        health = service.context.register_sink("mqtt")
        assert client.get("/healthz").json()["visits"] == 1
        health.error = "connection lost"
        response = client.get("/healthz")
        assert (response.status_code, response.json()["sinks"]) == (503, {"mqtt": False})
        metrics = client.get("/metrics").text
    assert 'dualview_sink_ok{sink="mqtt"} 0.0' in metrics and "dualview_visits_total 1.0" in metrics


def test_load_shedding_is_reported_by_camera_and_is_not_a_failure():
    with start_service() as service:
        registry = service.context.source_registry
        for name in ("door", "yard"):
            registry.record_liveness(name, is_live=True)
            registry.record_frame(name, 0.0)
        registry.record_skipped_frames("yard", 19, 2.0)
        health, state, metrics = map(service.client.get, ("/healthz", "/state", "/metrics"))
    assert (health.status_code, health.json()["shedding"]) == (200, ["yard"])
    (problem,) = state.json()["problems"]
    assert problem.startswith("shedding load on 1 of 2 cameras") and problem.endswith("yard")
    for line in ('shedding{source="door"} 0', 'shedding{source="yard"} 1', '{source="yard"} 19'):
        assert line in metrics.text


def test_server_responds_despite_idle_client(classifier):
    with start_service() as service:
        client = service.client
        record_result(service.context, next(classifier.stream(SAMPLE_PHOTO)))
        with socket.create_connection(("127.0.0.1", client.port)):  # an idle client
            assert client.get("/frame.jpg?source=images").status_code == 200
            assert client.get("/healthz").status_code == 200
        assert client.get("/frame.jpg?source=other").status_code == 404
        assert "dualview_frames_total 1.0" in client.get("/metrics").text


def test_service_is_healthy_while_idle_but_not_with_an_invalid_source():
    def describe_idle_health(*arguments):
        state = LiveState(SinkContext(), *arguments)
        state.last_result_at -= 3600
        return state.describe_health()

    assert not describe_idle_health((), False)["ok"] and describe_idle_health((), True)["ok"]
    health = describe_idle_health([SourceError("door", "no such file")], True)
    assert (health["ok"], health["sources"]) == (False, {"door": False})
