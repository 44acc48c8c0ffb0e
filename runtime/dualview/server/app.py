"""The FastAPI application: its routes, its documentation and its error responses."""

import logging
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from dualview.errors import DualViewError, FrameError, SourceError, get_first_line
from dualview.history.store import History
from dualview.server import classify_api, inference_protocol_api, monitoring_api, visits_api
from dualview.server.access import STATIC_DIRECTORY, AccessMiddleware, build_error_response
from dualview.server.inference_service import InferenceService
from dualview.server.live_state import LiveState
from dualview.system.version import VERSION

log = logging.getLogger(__name__)
DESCRIPTION = (
    "Fine-grained image classification, and the history of visits. If the server has a token, "
    'send the header `Authorization: Bearer TOKEN`. Every error is `{"error": "..."}`.'
)


def create_app(
    service: InferenceService, history: History, state: LiveState, token: str | None
) -> FastAPI:
    app = FastAPIOffline(
        title="dualview",
        version=VERSION,
        description=DESCRIPTION,
        redoc_url=None,  # it loads a logo from another host
        swagger_ui_parameters={"validatorUrl": None},
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    app.include_router(classify_api.create_router(service))
    app.include_router(visits_api.create_router(history, service.models))
    app.include_router(inference_protocol_api.create_router(service))
    app.include_router(monitoring_api.create_router(state, history, service))
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))
    app.add_middleware(AccessMiddleware, token=token)
    handled_types = HTTPException, RequestValidationError, ClientDisconnect, DualViewError, OSError
    for error_type in handled_types:
        app.add_exception_handler(error_type, handle_error)
    if token:  # declared for Swagger UI and client generators; the middleware enforces it
        document = app.openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
    return app


async def handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return build_error_response(error.status_code, error.detail, dict(error.headers or {}))
    if isinstance(error, RequestValidationError):
        return build_error_response(422, "; ".join(map(describe_invalid_field, error.errors())))
    if isinstance(error, FrameError | SourceError | ClientDisconnect):
        return build_error_response(HTTPStatus.BAD_REQUEST, str(error))
    log.error("%s %s failed: %s", request.method, request.scope["path"], get_first_line(error))
    return build_error_response(HTTPStatus.INTERNAL_SERVER_ERROR, get_first_line(error))


def describe_invalid_field(error: dict[str, Any]) -> str:
    name = ".".join(map(str, error["loc"][1:] or error["loc"]))
    if isinstance(error.get("input"), bytes) or error["type"] == "json_invalid":
        return "the body must be JSON, with the header Content-Type: application/json"
    return f"{name}: {error['msg'].removeprefix('Value error, ')}"
