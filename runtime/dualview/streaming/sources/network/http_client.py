"""A streaming HTTP client for one source, built on requests."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from http.client import HTTPException, IncompleteRead
from urllib.parse import quote, urljoin, urlsplit

import requests
from requests import Response

from dualview.streaming.sources.network.http_adapter import (
    LIBRARY_ERRORS,
    TransportAdapter,
    find_root_cause,
)
from dualview.streaming.sources.network.http_auth import create_auth
from dualview.system.urls import Url, split_url

CHUNK_BYTES = 2**16
MAX_REDIRECTS = 10
UNBOUNDED_CONTENT_LENGTH = 2**31 - 1  # some cameras declare at least this for a live stream
SAFE_URL_CHARACTERS = "%/:?#[]@!$&'()*+,;="
DEFAULT_HEADERS = {
    "User-Agent": "dualview",
    "Accept": "*/*",
    "Accept-Encoding": "identity",  # byte ranges and size limits refer to the unencoded body
    "Connection": "close",  # reusing a connection fails if the camera closes it at the same time
}
URL_LOGGERS = ("urllib3.connection", "urllib3.connectionpool", "urllib3.util.retry")
in_source_request = ContextVar("in_source_request", default=False)


def is_unrelated_record(record: logging.LogRecord) -> bool:
    """Reject urllib3's log records of source requests, because they contain the path and query."""
    return not in_source_request.get()


for logger_name in URL_LOGGERS:
    logging.getLogger(logger_name).addFilter(is_unrelated_record)


class HttpStatusError(OSError):
    """The response's status code is not 2xx."""

    def __init__(self, status_code: int) -> None:
        super().__init__(f"the server responded with status {status_code}")
        self.status_code = status_code


@contextmanager
def sanitize_library_output() -> Iterator[None]:
    """Suppress urllib3's log records, and convert library errors to an `OSError` with no URL."""
    token = in_source_request.set(True)
    try:
        yield
    except LIBRARY_ERRORS as error:
        cause = find_root_cause(error)
        if isinstance(cause, IncompleteRead):
            raise OSError("the server closed the connection early") from None
        if isinstance(cause, OSError) and not isinstance(cause, (*LIBRARY_ERRORS, HTTPException)):
            raise cause from None  # a socket or TLS error
        raise OSError(f"the HTTP exchange failed ({type(cause).__name__})") from None
    finally:
        in_source_request.reset(token)


def validate_scheme(referrer_url: str, target_url: str) -> None:
    """Raise `OSError` if a redirect or a playlist leaves HTTP, or downgrades HTTPS to HTTP."""
    allowed = ("https",) if urlsplit(referrer_url).scheme == "https" else ("http", "https")
    if urlsplit(target_url).scheme not in allowed:
        raise OSError(f"the server refers to a URL that is not {' or '.join(allowed)}")


class HttpClient(requests.Session):
    """The session of one source.

    Credentials are sent only to the source's own server, only in response to a challenge, and
    at most once per request, because cameras lock an account after a few failed logins.

    Args:
        url: The source's URL, with any credentials.
        timeout_seconds: The timeout for connecting, and for each read.
    """

    def __init__(self, url: Url, timeout_seconds: float) -> None:
        super().__init__()
        self.url = url
        self.timeout_seconds = timeout_seconds
        self.trust_env = False  # ignore ~/.netrc and REQUESTS_CA_BUNDLE
        self.max_redirects = MAX_REDIRECTS
        self.headers.update(DEFAULT_HEADERS)
        adapter = TransportAdapter(timeout_seconds)
        self.mount("http://", adapter)
        self.mount("https://", adapter)

    def get_redirect_target(self, resp: Response) -> str | None:
        target = super().get_redirect_target(resp)
        if target:
            resp.close()  # or requests would read the body into memory, with no size limit
            validate_scheme(resp.url, urljoin(resp.url, target))
        return target

    def should_strip_auth(self, old_url: str, new_url: str) -> bool:
        """Strip the Authorization header on every redirect: a Digest is valid for only one URL."""
        return True

    def fetch_response(self, url: str, byte_range: str | None = None) -> Response:
        """Send a GET request, follow redirects, and return the response with its body unread.

        Args:
            url: The URL, without credentials.
            byte_range: An inclusive range, such as `100-199` or `100-`.

        Raises:
            HttpStatusError: The final status code is not 2xx.
            OSError: The request failed. The message does not contain the URL.
        """
        url = quote(url, SAFE_URL_CHARACTERS, errors="surrogateescape")
        headers = {"Range": f"bytes={byte_range}"} if byte_range else {}
        userinfo = self.url.userinfo
        with sanitize_library_output():
            response = self.get(url, headers=headers, stream=True)
            if response.status_code == 401 and userinfo is not None:
                response.close()
                if self.is_source_server(response.url):
                    auth = create_auth(userinfo, response.raw.headers.getlist("WWW-Authenticate"))
                    response = self.get(response.url, headers=headers, auth=auth, stream=True)
        if not 200 <= response.status_code < 300:
            response.close()
            raise HttpStatusError(response.status_code)
        return response

    def is_source_server(self, url: str) -> bool:
        """Return whether `url` has the source's host and port, or upgrades that host to HTTPS."""
        source = urlsplit(self.url.strip_userinfo())
        target = urlsplit(url)
        is_upgrade = (source.scheme, target.scheme) == ("http", "https")
        return source.hostname == target.hostname and (source.port == target.port or is_upgrade)

    def fetch_chunks(
        self, referrer_url: str, url: str, byte_range: str | None = None
    ) -> Iterator[bytes]:
        """Yield the body of `url`, which the resource at `referrer_url` refers to.

        Raises:
            OSError: The scheme is not allowed, the request failed, or the server ignored
                `byte_range`.
        """
        validate_scheme(referrer_url, url)
        with self.fetch_response(split_url(url).strip_userinfo(), byte_range) as response:
            if byte_range and response.status_code != 206:
                raise OSError(f"the server ignored the request for byte range {byte_range}")
            yield from iter_chunks(response)


def iter_chunks(response: Response) -> Iterator[bytes]:
    """Yield the body's data as soon as it arrives. Raise `OSError` if the transfer fails.

    `Response.iter_content` waits for a full chunk, which would delay live Motion JPEG frames.
    """
    while True:
        with sanitize_library_output():
            chunk = response.raw.read1(CHUNK_BYTES, decode_content=False)
        if not chunk:
            return
        yield chunk


def get_file_size(response: Response) -> int | None:
    """Return the body's size in bytes, or None for a stream. Call it before reading the body."""
    length: int | None = response.raw.length_remaining
    is_file = any(name in response.headers for name in ("Accept-Ranges", "ETag", "Last-Modified"))
    if length is None or (length >= UNBOUNDED_CONTENT_LENGTH and not is_file):
        return None
    return length


def join_chunks(chunks: Iterator[bytes], max_bytes: int) -> bytes:
    """Concatenate `chunks`. Raise `OSError` as soon as they exceed `max_bytes`."""
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > max_bytes:
            raise OSError(f"the server's response is over the limit of {max_bytes:,} bytes")
    return bytes(data)
