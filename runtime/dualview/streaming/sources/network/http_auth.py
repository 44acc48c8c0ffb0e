"""Selection of Basic or Digest authentication from a server's challenges."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from requests import PreparedRequest
from requests.auth import AuthBase, HTTPBasicAuth, HTTPDigestAuth
from requests.utils import parse_dict_header

DIGEST_PREFIX = "digest "


class SingleUseDigestAuth(HTTPDigestAuth):
    """Responds to one Digest challenge that has already been received.

    The base class installs a response hook instead, which would also respond to the challenge
    of any other host that a redirect leads to.
    """

    # Absent from requests' type stubs, or untyped in them.
    _thread_local: Any
    build_digest_header: Any

    def __init__(self, username: str, password: str, challenge: dict[str, str | None]) -> None:
        super().__init__(username, password)
        self.challenge = challenge

    def __call__(self, request: PreparedRequest) -> PreparedRequest:
        self.init_per_thread_state()
        self._thread_local.chal = self.challenge  # where the base class's hook would store it
        is_complete = all(self.challenge.get(key) is not None for key in ("realm", "nonce"))
        header = self.build_digest_header("GET", request.url or "") if is_complete else None
        if not header:
            raise OSError("the server's Digest challenge is incomplete or unsupported")
        request.headers["Authorization"] = header
        return request


def create_auth(userinfo: str, challenges: Iterable[str]) -> AuthBase:
    """Return Digest authentication if the server offers it, and otherwise Basic.

    Args:
        userinfo: The percent-encoded `user[:password]` of a URL.
        challenges: The value of each WWW-Authenticate header.
    """
    username, _, password = map(unquote, userinfo.partition(":"))
    digest_challenges = [
        parse_dict_header(challenge[len(DIGEST_PREFIX) :])  # type: ignore[no-untyped-call]
        for challenge in challenges
        if challenge.lower().startswith(DIGEST_PREFIX)
    ]
    if not digest_challenges:
        return HTTPBasicAuth(username.encode(), password.encode())  # requests would use Latin-1
    # MD5 is preferred, because requests does not support every other algorithm.
    challenge = min(digest_challenges, key=lambda fields: fields.get("algorithm", "MD5") != "MD5")
    return SingleUseDigestAuth(username, password, challenge)
