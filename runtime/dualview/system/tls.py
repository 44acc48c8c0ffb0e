"""TLS verification against the system's trust store or SSL_CERT_FILE, with certificate pinning.

A certificate is pinned if it is itself in the trust file. It is then accepted for any host name.
"""

import os
import re
import socket
import ssl
from functools import lru_cache
from pathlib import Path
from typing import Any

PEM_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)
NAME_MISMATCH_CODES = (62, 64)  # X509_V_ERR_HOSTNAME_MISMATCH, X509_V_ERR_IP_ADDRESS_MISMATCH


def get_trust_file() -> str | None:
    """Return the path in SSL_CERT_FILE, or else that of the system's CA bundle, if it has one.

    Raises:
        OSError: SSL_CERT_FILE is set, but is not the path of a file.
    """
    path = os.environ.get("SSL_CERT_FILE")
    if path and not os.path.isfile(path):
        raise OSError(f"SSL_CERT_FILE names {path}, which is not a file")
    return path or ssl.get_default_verify_paths().cafile


@lru_cache(maxsize=8)
def create_ssl_context(trust_file: str | None, check_name: bool, owner: str = "") -> ssl.SSLContext:
    """Create a client context that verifies the server's certificate chain.

    The result is cached, because loading the store takes longer than fetching a snapshot.

    Args:
        trust_file: The result of `get_trust_file`, as a cache key.
        check_name: Whether the certificate must also match the host name.
        owner: A cache key for a library that modifies its context, and so cannot share it.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()  # OpenSSL reads SSL_CERT_FILE itself
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # a pinned certificate needs no issuer
    context.check_hostname = check_name
    return context


def is_name_mismatch(error: BaseException) -> bool:
    """Return whether `error` rejects a certificate because of its host name or IP address."""
    return (
        isinstance(error, ssl.SSLCertVerificationError) and error.verify_code in NAME_MISMATCH_CODES
    )


def is_pinned(connection: ssl.SSLSocket) -> bool:
    """Return whether the server's certificate is itself in the trust file."""
    path = get_trust_file()
    trusted = PEM_CERTIFICATE.findall(Path(path).read_text(errors="replace")) if path else []
    presented = connection.getpeercert(binary_form=True)
    return any(ssl.PEM_cert_to_DER_cert(pem) == presented for pem in trusted)


def open_connection(host: str, port: int, timeout_seconds: float) -> ssl.SSLSocket:
    """Connect to a server whose certificate is valid for `host`, or is pinned.

    Raises:
        ssl.SSLCertVerificationError: The certificate is not trusted.
        OSError: The connection failed.
    """

    def perform_handshake(check_name: bool) -> ssl.SSLSocket:
        context = create_ssl_context(get_trust_file(), check_name)
        with socket.create_connection((host, port), timeout_seconds) as tcp_socket:
            return context.wrap_socket(tcp_socket, server_hostname=host)

    try:
        return perform_handshake(check_name=True)
    except ssl.SSLCertVerificationError as error:
        if not is_name_mismatch(error):
            raise
        # A factory certificate rarely lists the address that the camera is assigned later.
        connection = perform_handshake(check_name=False)
        if is_pinned(connection):
            return connection
        connection.close()
        raise


def build_ffmpeg_options() -> dict[str, str]:
    """Return the FFmpeg options that enable certificate verification.

    They name the trust file, because PyAV's FFmpeg defaults to the path on its build system.
    """
    path = get_trust_file()
    return {"tls_verify": "1", **({"ca_file": path} if path else {})}


def get_verified_name(host: str, port: int, timeout_seconds: float) -> str:
    """Verify the server, and return a name in its certificate for FFmpeg's `verifyhost` option.

    Raises:
        ssl.SSLCertVerificationError: The certificate is not trusted. Unlike FFmpeg's
            "I/O error", it states the cause.
    """
    with open_connection(host, port, timeout_seconds) as connection:
        if not is_pinned(connection):
            return host
        certificate: Any = connection.getpeercert()
    alternative_names = certificate.get("subjectAltName", ())
    names = [name for kind, name in alternative_names if kind in ("DNS", "IP Address")]
    names += [name for part in certificate["subject"] for key, name in part if key == "commonName"]
    return str(names[0]) if names else host
