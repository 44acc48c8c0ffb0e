"""Runs the application with uvicorn on a background thread."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

import uvicorn

from dualview.errors import DualViewError, get_first_line
from dualview.history.store import History
from dualview.server.access_token import ensure_stored_token, is_loopback
from dualview.server.app import create_app
from dualview.server.inference_service import InferenceService
from dualview.server.live_state import LiveState
from dualview.server.model_manager import ModelManager

log = logging.getLogger(__name__)
DRAIN_TIMEOUT_SECONDS = 5  # for the requests in progress at shutdown


class ErrorForwarder(logging.Handler):
    """Logs uvicorn's errors on this module's logger, which redacts them and never blocks."""

    def emit(self, record: logging.LogRecord) -> None:
        cause = f": {record.exc_info[1]!r}" if record.exc_info else ""
        log.error("%s%s", record.getMessage().strip(), cause)


@contextmanager
def start_server(
    address: tuple[str, int],
    token: str | None,
    max_queue: int,
    models: ModelManager,
    history: History,
    state: LiveState,
) -> Iterator[int]:
    """Serve requests until the context exits, and yield the port.

    Args:
        address: The host and port to bind. Port 0 selects a free port.
        token: The required token. If it is None, an address other than loopback gets a stored one.
        max_queue: The maximum number of unfinished inference requests.
        models: Supplies the classifier.
        history: The visits.
        state: The sources' live state.

    Raises:
        DualViewError: `address` cannot be bound, or a token cannot be stored.
    """
    with (
        open_listener(address) as listener,
        closing(InferenceService(models, max_queue)) as service,
    ):
        bound_host, port = listener.getsockname()[:2]
        if not token and not is_loopback(bound_host):
            token = ensure_stored_token()
        uvicorn_log = logging.getLogger("uvicorn")
        uvicorn_log.handlers = [ErrorForwarder(logging.ERROR)]
        uvicorn_log.propagate = False
        config = uvicorn.Config(
            create_app(service, history, state, token),
            loop="asyncio",
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=DRAIN_TIMEOUT_SECONDS,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(
            target=server.run, args=([listener],), name="dualview-http", daemon=True
        )
        thread.start()
        host = f"[{address[0]}]" if ":" in address[0] else address[0]
        log.info("serving at http://%s:%d/", host, port)
        try:
            yield port
        finally:
            server.should_exit = True
            thread.join()


def open_listener(address: tuple[str, int]) -> socket.socket:
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise DualViewError(
            f"cannot serve on port {address[1]}: {get_first_line(error)}"
        ) from error
    # Accepted connections inherit this. asyncio sets it only on sockets that it created itself.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
