"""Parsing of an MQTT broker URL."""

import re
from urllib.parse import unquote, urlsplit

DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
URL_FORMAT = "mqtt[s]://[user:password@]host[:port][/topic]"
# Matches text before the last @ that parses both as host:port/topic and as user:password.
# Choosing the wrong reading could send the password to another host or publish it in a topic.
AMBIGUOUS_CREDENTIALS = re.compile(r"([^/?#]*@)?([^:/?#@]+|\[[^]]*\])(:\d+)?[/?#]")


class Broker:
    """The address, credentials and topic prefix in an MQTT URL.

    Raises:
        ValueError: If `url` does not match `URL_FORMAT`. The message never quotes `url`, because
            any part of a malformed URL may be the password.
    """

    def __init__(self, url: str) -> None:
        scheme, _, remainder = url.partition("://")
        credentials, _, address = remainder.rpartition("@")
        if AMBIGUOUS_CREDENTIALS.match(credentials):
            raise ValueError(
                "the URL's host is ambiguous: percent-encode / ? # @ in the password, "
                "and use no @ in the topic"
            )
        try:
            parts = urlsplit(f"//{address}")
            default_port = DEFAULT_PORTS[scheme.lower()]
            self.port = parts.port or default_port
            self.host = (parts.hostname or "").encode("idna").decode()
        except (ValueError, KeyError):
            raise ValueError(f"the URL must be {URL_FORMAT}") from None
        self.uses_tls = scheme.lower() == "mqtts"
        user, _, password = credentials.partition(":")
        self.user = unquote(user)
        self.password = unquote(password)
        self.topic = unquote(parts.path).strip("/") or "dualview"
        if not self.host or set("?#") & set(address) or set("+#") & set(self.topic):
            raise ValueError(f"the URL must be {URL_FORMAT}, with no + # ? in the topic")

    def __str__(self) -> str:
        return f"MQTT broker {self.host}:{self.port}"
