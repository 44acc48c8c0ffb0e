"""Parsing and rewriting of GStreamer pipeline descriptions."""

import re
from collections.abc import Callable

from dualview.system.allowlist import PROPERTIES
from dualview.system.urls import split_url

ELEMENT = (
    r"(?:\w*(?:src|sink|bin\d?|depay|parse|dec|decoder|enc|mux|conv|convert|scale|rate|flip|crop)"
    r"|avdec_\w+|queue2?|tee|identity|capsfilter|(?:video|image|application)/[\w-]+)\b"
)
# A ! inside a value may belong to a password. It is a link only if the property is allowlisted
# or an element name follows.
LINK = rf"!(?(allowlisted)|\s*{ELEMENT}(?!\S*@))"
PROPERTY = re.compile(
    rf"(?<![\w-])(?P<key>(?P<allowlisted>{'|'.join(sorted(PROPERTIES))})|[\w-]+)(?P<equals>\s*=\s*)"
    rf"""(?P<value>(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|(?!{LINK})\S)*)"""
)


def is_pipeline(text: str) -> bool:
    spaced_link = r"[a-z][\w-]*(\s.*)?\s!\s"
    source_element = r"\w+(src|bin\d?)(\s*!|\s+[\w-]+\s*=)"
    return bool(re.match(rf"\s*({spaced_link}|{source_element})", text, re.DOTALL))


def rewrite_pipeline(
    pipeline: str,
    rewrite_property: Callable[[re.Match[str]], str],
    rewrite_text: Callable[[str], str],
) -> str:
    """Apply `rewrite_property` to each `PROPERTY` match, and `rewrite_text` to the remainder."""
    parts = []
    position = 0
    for match in PROPERTY.finditer(pipeline):
        parts += [rewrite_text(pipeline[position : match.start()]), rewrite_property(match)]
        position = match.end()
    return "".join(parts) + rewrite_text(pipeline[position:])


def normalize_pipeline(pipeline: str) -> str:
    """Put spaces around links and percent-encode URL credentials, as GStreamer requires."""

    def escape_credentials(match: re.Match[str]) -> str:
        value = match["value"].strip("\"'")
        if not re.match(r"\w+://[^/].*@", value):
            return match[0]
        return match[0].replace(value, split_url(value).to_escaped_string())

    return rewrite_pipeline(
        pipeline, escape_credentials, lambda text: re.sub(r" ?! ?", " ! ", text)
    )
