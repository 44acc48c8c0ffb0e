"""The access token: when one is required, and where a generated one is stored."""

import ipaddress
import logging
import secrets

from platformdirs import user_state_path

from dualview.errors import DualViewError, get_first_line
from dualview.system.secret_files import ensure_secret_file

log = logging.getLogger(__name__)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def ensure_stored_token() -> str:
    """Return this user's generated token, and create it on first use.

    Raises:
        DualViewError: The token cannot be read or stored.
    """
    path = user_state_path("dualview") / "token"
    try:
        content = ensure_secret_file(path, f"{secrets.token_hex(16)}\n".encode())
        token = validate_token(content.decode().strip())
    except (OSError, ValueError) as error:
        raise DualViewError(
            f"cannot use the token file {path}: {get_first_line(error)}; pass --token"
        ) from error
    log.info("requests need the token in %s", path)
    return token


def validate_token(token: str) -> str:
    """Return `token`, or raise `ValueError` if it is short or invalid in an HTTP header."""
    if len(token) < 8 or not (token.isascii() and token.isprintable()) or " " in token:
        raise ValueError("a token needs at least 8 printable ASCII characters, and no spaces")
    return token
