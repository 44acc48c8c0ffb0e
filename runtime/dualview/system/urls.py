"""Lenient URL parsing that accepts passwords without percent-encoding."""

import re
from dataclasses import dataclass
from urllib.parse import quote

HOST = r"(?:\[[\w:.%]+\]|[\w.-]+)(?::\d{1,5})?"
HOST_AFTER_AT = re.compile(rf"@({HOST})(?=[/?#]|\Z)")
IP_ADDRESS = r"\d+(?:\.\d+){3}"
MEDIA_FILE = r"(?i).*\.(jpe?g|png|webp|gif|avif|bmp|tiff?|heic|mp4|mkv|webm|avi|m3u8|ts|mjpe?g)"


@dataclass(frozen=True, repr=False)
class Url:
    """The components of a URL. It has no `repr`, because they may contain secrets."""

    scheme: str
    userinfo: str | None  # user[:password], as typed
    host: str  # with its port
    resource: str  # the path and the query

    @property
    def path(self) -> str:
        return re.split("[?#]", self.resource)[0]

    def strip_userinfo(self) -> str:
        return f"{self.scheme}://{self.host}{self.resource}"

    def to_escaped_string(self) -> str:
        """Return the URL with percent-encoded credentials, which standard parsers accept."""
        if self.userinfo is None:
            return self.strip_userinfo()
        userinfo = quote(self.userinfo, safe="%:", errors="surrogateescape")
        return f"{self.scheme}://{userinfo}@{self.host}{self.resource}"


def split_url(text: str) -> Url:
    """Split a URL whose password may contain a raw `#`, `/`, `?` or `@`.

    Raises:
        ValueError: The host is missing or ambiguous. A wrong guess would send the password to
            another host.
    """
    scheme, _, remainder = text.partition("://")
    authority = re.split("[/?#]", remainder)[0]
    userinfo, separator, host = authority.rpartition("@")
    is_valid = re.fullmatch(HOST, host) or (scheme.lower() == "udp" and re.fullmatch(r":\d+", host))
    candidates = []
    if is_valid:
        candidates.append(
            Url(scheme.lower(), userinfo if separator else None, host, remainder[len(authority) :])
        )
    for match in HOST_AFTER_AT.finditer(remainder, len(authority)):
        skipped = remainder[len(authority) : match.start()]
        if candidates and is_part_of_resource(authority, skipped, match[1]):
            continue
        if is_valid and "#" in skipped and len(candidates) == 1 and candidates[0].host == host:
            candidates.clear()  # the # is part of the password, not a fragment
        candidates.append(
            Url(scheme.lower(), remainder[: match.start()], match[1], remainder[match.end() :])
        )
    if len(candidates) > 1:
        raise ValueError(
            "the URL's host is ambiguous: in a password or a path write the at sign as %40, "
            "and in a password write / as %2F and ? as %3F"
        )
    if not candidates:
        raise ValueError("the URL has no host, or its port is not a number")
    return candidates[0]


def is_part_of_resource(authority: str, before: str, after: str) -> bool:
    """Return whether an @ belongs to the path or query, as in /photo@2x.jpg and ?pwd=a@b.

    Args:
        authority: The text between `://` and the first `/`, `?` or `#`.
        before: The text between `authority` and the @.
        after: The host-like text that follows the @.
    """
    is_definite_host = bool(re.search(r"\.|^localhost\b|^\[", authority.rpartition("@")[2]))
    in_value_or_name = bool(re.search(r"\?.*=", before) or re.fullmatch(MEDIA_FILE, after))
    if ":" not in authority:  # no password, but possibly the start of a token that contains /
        return is_definite_host or in_value_or_name or "." not in after
    return is_definite_host and in_value_or_name and not re.match(IP_ADDRESS, after)
