"""ASGI middleware that every request passes: access control, the body limit and safe headers."""

import hmac
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dualview.server.access_token import is_loopback

STATIC_DIRECTORY = Path(__file__).with_name("static")
MAX_BODY_BYTES = 64_000_000
BODY_LIMIT_MESSAGE = f"the request body exceeds the limit of {MAX_BODY_BYTES:,} bytes"
PUBLIC_PATHS = ("/healthz", "/v2/health/live", "/v2/health/ready")
SESSION_SECONDS = 400 * 24 * 3600  # the longest that browsers allow
COMMON_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (
        b"content-security-policy",  # Swagger UI and the login page have inline scripts
        b"default-src 'self' 'unsafe-inline'; img-src 'self' blob: data:; frame-ancestors 'self'",
    ),
]


def build_error_response(
    status: int, message: str, headers: dict[str, str] | None = None
) -> JSONResponse:
    return JSONResponse({"error": message}, status, headers)


class Session:
    """The cookie that proves that a browser once sent the token."""

    def __init__(self, token: str) -> None:
        digest = hmac.new(token.encode(), b"session", "sha256").hexdigest()
        # Cookies are shared between ports, so each token needs its own name.
        self.cookie_name = f"dualview-{digest[:8]}"
        self.cookie_value = digest[8:]

    def set_cookie(self, response: Response, is_https: bool) -> None:
        response.set_cookie(
            self.cookie_name, self.cookie_value, SESSION_SECONDS, secure=is_https, httponly=True
        )


class AccessMiddleware:
    """Rejects a request before its body is read, and sets `request.state.is_authorized`.

    Args:
        app: The application to protect.
        token: The required token. None is for a loopback address, and checks `Host` instead.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app = app
        self.token = token
        self.session = Session(token or "")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received_bytes = 0

        async def receive_within_limit() -> Message:  # a chunked body declares no length
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > MAX_BODY_BYTES:
                raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, BODY_LIMIT_MESSAGE)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *COMMON_HEADERS]
            await send(message)

        handler = self.intercept_request(Request(scope)) or self.app
        await handler(scope, receive_within_limit, send_with_headers)

    def intercept_request(self, request: Request) -> Response | None:
        """Return the response to a login or a rejected request, or None to pass it on."""
        headers = request.headers
        path = request.scope["path"]
        host = headers.get("host", "localhost")
        # Prevents DNS rebinding: another site could resolve its own name to 127.0.0.1.
        if not self.token and not is_loopback_host_header(host):
            message = "the Host header must be localhost or 127.0.0.1, unless --token is set"
            return build_error_response(HTTPStatus.FORBIDDEN, message)
        if is_cross_origin(request, host):
            message = "the Origin header names another site, which may not use this server"
            return build_error_response(HTTPStatus.FORBIDDEN, message)
        request.state.is_authorized = self.is_authorized(request)
        if not request.state.is_authorized and path not in PUBLIC_PATHS:
            return build_unauthorized_response(request)
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return build_error_response(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, BODY_LIMIT_MESSAGE)
        if self.token and (request.method, path) == ("POST", "/login"):
            response = Response(status_code=HTTPStatus.NO_CONTENT)
            self.session.set_cookie(response, headers.get("origin", "").startswith("https:"))
            return response
        return None

    def is_authorized(self, request: Request) -> bool:
        if not self.token:
            return True
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return hmac.compare_digest(credentials.strip().encode(), self.token.encode())
        cookie = request.cookies.get(self.session.cookie_name, "")
        return hmac.compare_digest(cookie.encode(), self.session.cookie_value.encode())


def build_unauthorized_response(request: Request) -> Response:
    headers = {"WWW-Authenticate": "Bearer"}
    if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
        page = (STATIC_DIRECTORY / "login.html").read_bytes()
        return HTMLResponse(page, HTTPStatus.UNAUTHORIZED, headers)
    message = "the token is missing or wrong; send the header Authorization: Bearer TOKEN"
    return build_error_response(HTTPStatus.UNAUTHORIZED, message, headers)


def is_cross_origin(request: Request, host: str) -> bool:
    """Return whether a page of another origin sent `request`. A proxy may have rewritten `Host`."""
    origin = request.headers.get("origin")
    if origin is None or request.headers.get("sec-fetch-site") == "same-origin":
        return False
    return origin.partition("://")[2].lower() != host.lower()


def is_loopback_host_header(host_header: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_header}").hostname or "")
    except ValueError:
        return False
