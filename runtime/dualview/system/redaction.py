"""Redaction of secrets in URLs, pipelines and messages, and escaping of control characters."""

import re

from dualview.system import allowlist, pipelines
from dualview.system.urls import IP_ADDRESS, split_url

MASK = "***"
# A password may contain spaces, so the match extends to the @ that ends the userinfo.
SPACED_USERINFO = r"(?:[^\s:/]*:(?!\d+\b|\s|\*\*\*@)(?:(?!://)[^@\n])*@)?"
ADDRESS = re.compile(
    rf"(?P<scheme>\b[a-zA-Z][a-zA-Z0-9+]+:/+|\b(?:rtsp|http|rtmp|mqtt)s?//)"
    rf"(?P<rest>{SPACED_USERINFO}\S*)"
    # Without a scheme:
    rf"|(?<![^\s'\"(=])(?P<bare>[\w.@-]+:(?![/\s])\S*@\S*|[\w.-]+(?::\d+)?/\S*\?\S*=\S*"
    rf"|(?:{IP_ADDRESS}|[\w.-]+:\d+|[\w.~-]+@[\w-]+[.:][\w.:-]+)/\S*)"
)
# Text that may follow an address in a message: a source name's tags, and punctuation.
TRAILER = re.compile(r"(?:#[0-9a-f]{8})?(?:#\d{1,2})?['\")]*[:;,.]?\Z")
FILE_SUFFIX = re.compile(r"\.[a-zA-Z][a-zA-Z0-9]{1,3}\Z")


class Redactor:
    """Masks the tokens of one source that are not allowlisted, and records them.

    Attributes:
        credentials: Masked values that identify the client.
        identifiers: All other masked values, which may identify the camera.
    """

    def __init__(self) -> None:
        self.credentials: list[str] = []
        self.identifiers: list[str] = []

    def redact_url(self, text: str) -> str:
        """Mask a URL. If it cannot be parsed, mask everything after its scheme."""
        scheme, _, remainder = text.partition("://")
        if scheme == "file":
            return text
        try:
            url = split_url(text)
        except ValueError:
            return f"{scheme}://{mask_text(remainder, self.identifiers)}"
        userinfo = "" if url.userinfo is None else f"{self.redact_userinfo(url.userinfo)}@"
        query = url.resource[len(url.path) :]
        path = "/".join(self.redact_path_segment(segment) for segment in url.path.split("/"))
        fields = "&".join(self.redact_query_field(field) for field in query[1:].split("&"))
        return f"{scheme}://{userinfo}{url.host}{path}{query[:1]}{fields}"

    def redact_userinfo(self, userinfo: str) -> str:
        username, colon, password = userinfo.partition(":")
        if colon and username.lower() in allowlist.USERNAMES:
            return f"{username}:{mask_text(password, self.credentials)}"
        return mask_text(userinfo, self.credentials)

    def redact_path_segment(self, segment: str) -> str:
        if allowlist.is_allowlisted(segment):
            return segment
        if "=" in segment:  # some recorders take query parameters in the path
            for field in re.split(r"[&;]|_(?=[a-z]+=)", segment):
                key, _, value = field.partition("=")
                self.mask_value(key, value)
                if not allowlist.CREDENTIAL_KEY.fullmatch(key):
                    self.identifiers.append(key)
            return MASK
        match = FILE_SUFFIX.search(segment)
        suffix = match[0] if match and allowlist.is_allowlisted(match[0]) else ""
        return mask_text(segment.removesuffix(suffix), self.identifiers) + suffix

    def redact_query_field(self, field: str) -> str:
        key, equals, value = field.partition("=")
        lowercase_key = key.lower()
        if lowercase_key in allowlist.QUERY_KEYS and allowlist.is_allowlisted(value):
            return field
        if lowercase_key in allowlist.USER_KEYS and value.lower() in allowlist.USERNAMES:
            return field
        if lowercase_key in allowlist.QUERY_KEYS | allowlist.USER_KEYS or (
            equals and allowlist.CREDENTIAL_KEY.fullmatch(key)
        ):
            return key + equals + self.mask_value(key, value)
        return mask_text(field, self.identifiers)

    def redact_pipeline(self, pipeline: str) -> str:
        """Mask a GStreamer pipeline description. Local file paths stay visible."""
        has_only_file_sources = not re.search(r"(?<!file)src\b[^!]*\blocation\b", pipeline)

        def rewrite_property(match: re.Match[str]) -> str:
            is_path = match["key"] == "location" and "://" not in match["value"]
            return match[0] if is_path and has_only_file_sources else self.redact_property(match)

        def rewrite_text(text: str) -> str:
            # Words between a property and the next link may continue a password with a space.
            words, link, elements = text.partition("!")
            if pipeline.startswith(text):
                words = ""
                link = ""
                elements = text
            words = re.sub(r"[^\s,]+", lambda word: mask_text(word[0], self.credentials), words)
            return words + link + ADDRESS.sub(self.redact_address, elements)

        return pipelines.rewrite_pipeline(pipeline, rewrite_property, rewrite_text)

    def redact_property(self, match: re.Match[str]) -> str:
        """Mask a match of `pipelines.PROPERTY`."""
        key = match["key"]
        value = match["value"]
        unquoted = value.strip("\"'")
        if re.match(r"\w+://", unquoted):
            return match[0].replace(unquoted, self.redact_url(unquoted))
        if key in allowlist.PROPERTIES and not re.search(r"[@?]|:/", value):
            return match[0]
        return key + match["equals"] + self.mask_value(key, unquoted)

    def redact_address(self, match: re.Match[str]) -> str:
        """Mask a match of `ADDRESS`: a URL inside a message, possibly malformed."""
        address, trailer = split_trailer(match["bare"] or match["rest"])
        scheme = match["scheme"] or ""
        if scheme.startswith("file:"):
            return match[0]
        prefix = "udp://" if scheme.lower() == "udp://" else "://"
        return scheme + self.redact_url(prefix + address).removeprefix(prefix) + trailer

    def mask_value(self, key: str, value: str) -> str:
        """Mask `value`, and record it as a credential or an identifier according to `key`."""
        is_username = key.lower() in allowlist.USER_KEYS or key == "user-id"
        is_credential = is_username or allowlist.CREDENTIAL_KEY.fullmatch(key)
        return mask_text(value, self.credentials if is_credential else self.identifiers)

    def redact_message(self, message: str) -> str:
        """Mask a library's message, which may quote a recorded value outside its URL."""
        for secret in sorted(self.credentials + self.identifiers, key=len, reverse=True):
            message = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", MASK, message)
        return redact(message)


def mask_text(text: str, masked_values: list[str]) -> str:
    """Append `text` to `masked_values` and return `MASK`. Empty text is returned unchanged."""
    if text:
        masked_values.append(text)
    return MASK if text else ""


def split_trailer(text: str) -> tuple[str, str]:
    """Split `text` into an address and its `TRAILER`."""
    trailer = TRAILER.search(text)
    assert trailer  # the pattern matches the empty string
    if MASK not in text and re.match("#[0-9a-f]{8}", trailer[0]):
        return text, ""  # only a masked name has an HMAC tag, so this is a URL fragment
    return text[: trailer.start()], trailer[0]


def redact(text: str) -> str:
    """Mask the secrets in any URLs and pipelines in `text`. Source names are unchanged."""
    redactor = Redactor()

    def rewrite_property(match: re.Match[str]) -> str:
        value, trailer = split_trailer(match["value"])
        if match["key"] == "location" and "filesrc" in text and "://" not in value:
            return match[0]
        trimmed = pipelines.PROPERTY.match(match["key"] + match["equals"] + value)
        return redactor.redact_property(trimmed) + trailer if trimmed else MASK

    text = ADDRESS.sub(redactor.redact_address, text)
    if re.search(r"\s!\s|\w(src|bin\d?)(\s*!|\s+[\w-]+\s*=)", text):
        return pipelines.rewrite_pipeline(text, rewrite_property, str)
    return text


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters, so that a file name or label cannot control a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
