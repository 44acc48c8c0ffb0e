"""Display names for URLs and pipelines: unique, stable across runs and free of secrets."""

import hmac
import logging
import secrets
from functools import cache
from pathlib import Path

from platformdirs import user_state_path

from dualview.errors import get_first_line
from dualview.system.pipelines import is_pipeline
from dualview.system.redaction import Redactor
from dualview.system.secret_files import ensure_secret_file

log = logging.getLogger(__name__)
KEY_BYTES = 32


def redact_location(location: str) -> tuple[str, Redactor]:
    """Return the redacted URL or pipeline, and the redactor that recorded its masked values."""
    redactor = Redactor()
    redact = redactor.redact_pipeline if is_pipeline(location) else redactor.redact_url
    return redact(location), redactor


def redact_source_message(location: str, message: str) -> str:
    """Mask the secrets of the URL or pipeline `location` wherever they occur in `message`."""
    _, redactor = redact_location(location)
    return redactor.redact_message(message)


def build_source_name(location: str, *, include_credentials: bool = False) -> str:
    """Return the redacted `location`, followed by an HMAC tag of any masked identifiers.

    Args:
        location: A URL or a pipeline.
        include_credentials: Whether the tag also covers the credentials, to distinguish
            sources that are otherwise identical.
    """
    redacted, redactor = redact_location(location)
    parts = redactor.identifiers + (redactor.credentials if include_credentials else [])
    if not parts:
        return redacted
    message = "\0".join([redacted, *parts]).encode(errors="backslashreplace")
    # An unkeyed digest would allow a brute-force search for short secrets.
    key = read_key(user_state_path("dualview") / "name-key")
    return f"{redacted}#{hmac.new(key, message, 'sha256').hexdigest()[:8]}"


@cache
def read_key(path: Path) -> bytes:
    """Return the HMAC key, created on first use, or a random one if `path` is inaccessible."""
    try:
        return ensure_secret_file(path, secrets.token_bytes(KEY_BYTES))
    except OSError as error:
        log.warning(
            "%s: %s; sources' names will change with each run unless given as NAME=SOURCE",
            path,
            get_first_line(error),
        )
        return secrets.token_bytes(KEY_BYTES)
