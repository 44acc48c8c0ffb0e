"""The page, the live state that it polls, /healthz and /metrics."""

import json
import secrets
from http import HTTPStatus
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import FileResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from dualview.formats.labels import format_label
from dualview.history.store import History
from dualview.server.access import STATIC_DIRECTORY
from dualview.server.inference_service import InferenceService
from dualview.server.live_state import LiveState, get_frame_version
from dualview.server.metrics import MetricsCollector


def create_router(state: LiveState, history: History, service: InferenceService) -> APIRouter:
    router = APIRouter(tags=["Monitoring"])
    metrics = MetricsCollector(state.context, service)
    run_id = secrets.token_hex(4)

    @router.get("/", include_in_schema=False)
    async def get_page() -> FileResponse:
        return FileResponse(STATIC_DIRECTORY / "index.html")

    @router.get("/state", include_in_schema=False)
    def get_state() -> Response:
        classifier = service.models.classifier
        body = state.poll_state()
        body["problems"] += filter(None, (service.models.reload_error, service.backend_error))
        return build_json_response(
            {
                **body,
                "run": run_id,
                "revision": history.revision,
                "model": ", ".join([classifier.model_id, *vars(classifier.info).values()]),
                "command": "dv-serve" if state.is_persistent else "dv-run",
                "is_history_stored": history.database.path is not None,
                "keep_directory": str(history.keep.root) if history.keep else None,
            }
        )

    @router.get("/frame.jpg", include_in_schema=False)
    def get_frame(source: str, large: bool = False) -> Response:
        if (frame := state.render_frame(source, large)) is None:
            raise HTTPException(HTTPStatus.NOT_FOUND, f"the source {source!r} has no frame")
        caption = {
            "label": frame.result.label and format_label(frame.result.label),
            "confidence": frame.result.confidence,
            "version": get_frame_version(frame.result),
        }
        return Response(frame.jpeg, 200, {"X-Result": json.dumps(caption)}, "image/jpeg")

    @router.get("/healthz")
    async def get_health(request: Request) -> Response:
        """Return 200 or 503. Without a required token, the body has only `ok`."""
        health = state.describe_health()
        if service.backend_error:
            health |= {"ok": False, "backend_error": service.backend_error}
        return build_json_response(
            health if request.state.is_authorized else {"ok": health["ok"]},
            HTTPStatus.OK if health["ok"] else HTTPStatus.SERVICE_UNAVAILABLE,
        )

    @router.get("/metrics", response_class=PlainTextResponse)
    def get_metrics() -> Response:
        """Return Prometheus metrics."""
        return Response(metrics.render_metrics(), media_type=CONTENT_TYPE_LATEST)

    return router


def build_json_response(body: dict[str, Any], status: int = HTTPStatus.OK) -> Response:
    """Return `body` as ASCII, because a source's file name may not be encodable as UTF-8."""
    return Response(json.dumps(body), status, media_type="application/json")
