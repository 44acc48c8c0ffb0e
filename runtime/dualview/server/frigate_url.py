"""Parsing of the `--frigate` URL."""

from urllib.parse import unquote

from dualview.system.urls import split_url

URL_FORMAT = "http[s]://[user:password@]host[:port][/path]"


class FrigateUrl:
    """Frigate's base URL without credentials, and the credentials.

    Raises:
        ValueError: `text` does not match `URL_FORMAT`. The message never quotes `text`.
    """

    def __init__(self, text: str) -> None:
        if not text.lower().startswith(("http://", "https://")):
            raise ValueError(f"the URL must be {URL_FORMAT}")
        url = split_url(text)
        if url.path != url.resource:
            raise ValueError(f"the URL must be {URL_FORMAT}, with no ? or #")
        self.base = url.strip_userinfo().rstrip("/").removesuffix("/api")
        user, _, password = (url.userinfo or "").partition(":")
        self.user = unquote(user)
        self.password = unquote(password)
