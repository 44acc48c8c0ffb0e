"""The transport adapter that applies dualview's TLS and proxy settings to requests."""

import hashlib
from typing import Any
from urllib.parse import urlsplit

from requests import PreparedRequest, RequestException, Response
from requests.adapters import HTTPAdapter
from requests.exceptions import SSLError
from requests.utils import get_environ_proxies
from urllib3.exceptions import HTTPError as Urllib3Error

from dualview.system import tls

LIBRARY_ERRORS = (RequestException, Urllib3Error)
HTTPS_PORT = 443


def find_root_cause(error: BaseException) -> BaseException:
    """Return the error that requests and urllib3 wrapped, or else their innermost error."""
    while isinstance(error, LIBRARY_ERRORS):
        wrapped = (argument for argument in error.args if isinstance(argument, BaseException))
        if (cause := next(wrapped, error.__cause__)) is None:
            break
        error = cause
    return error


def get_server_address(request: PreparedRequest) -> tuple[str, int]:
    """Return the host and port of an HTTPS request."""
    url = urlsplit(request.url or "")
    return url.hostname or "", url.port or HTTPS_PORT


class TransportAdapter(HTTPAdapter):
    """Verifies servers as `dualview.system.tls` does, and reads proxies from the environment.

    Args:
        timeout_seconds: The timeout for connecting, and for each read.
    """

    def __init__(self, timeout_seconds: float) -> None:
        super().__init__()
        self.timeout_seconds = timeout_seconds
        self.pinned_fingerprints: dict[tuple[str, int], str] = {}  # SHA-256, by (host, port)

    def send(self, request: PreparedRequest, *args: Any, **kwargs: Any) -> Response:
        """Send `request` and stream its response. The session's arguments are ignored."""
        scheme = urlsplit(request.url or "").scheme
        # Resolved here, so that no_proxy also applies to the target of a redirect.
        proxy = get_environ_proxies(request.url or "").get(scheme)
        proxies = {scheme: proxy} if proxy else {}
        try:
            return super().send(request, True, self.timeout_seconds, proxies=proxies)
        except SSLError as error:
            if proxy or not tls.is_name_mismatch(find_root_cause(error)):
                raise
        self.pin_certificate(get_server_address(request))
        return super().send(request, True, self.timeout_seconds, proxies=proxies)

    def pin_certificate(self, address: tuple[str, int]) -> None:
        """Record the fingerprint of a server whose certificate does not match its host name.

        Raises:
            ssl.SSLCertVerificationError: The certificate is not itself in the trust file.
        """
        with tls.open_connection(*address, self.timeout_seconds) as connection:
            certificate = connection.getpeercert(binary_form=True) or b""
        self.pinned_fingerprints[address] = hashlib.sha256(certificate).hexdigest()

    def build_connection_pool_key_attributes(
        self, request: PreparedRequest, verify: Any, cert: Any = None
    ) -> Any:
        host_parameters, _ = super().build_connection_pool_key_attributes(request, verify, cert)
        if host_parameters["scheme"] != "https":
            return host_parameters, {}
        fingerprint = self.pinned_fingerprints.get(get_server_address(request))
        # urllib3 sets ALPN and check_hostname on the context, so MQTT and RTSP must not share it.
        context = tls.create_ssl_context(tls.get_trust_file(), fingerprint is None, "urllib3")
        return host_parameters, {
            "cert_reqs": "CERT_REQUIRED",
            "ssl_context": context,
            "assert_fingerprint": fingerprint,
        }

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """Do nothing: the base method would add certifi's authorities to the SSL context."""
