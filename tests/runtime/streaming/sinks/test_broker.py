"""Parsing of MQTT URLs, which must never reveal a password."""

from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dualview import SAMPLE_PHOTO
from dualview.streaming.sinks.broker import Broker
from dualview_testing.support import (
    run_dv_run,
)


@given(st.text("#/?@:[]1a ", max_size=6))
def test_password_is_never_parsed_as_host_or_topic(password):
    def parse_url(url_password):
        broker = Broker(f"mqtt://me:{url_password}@127.0.0.1:1884/site/door")
        return broker.user, broker.password, broker.host, broker.port, broker.topic

    expected = "me", password, "127.0.0.1", 1884, "site/door"
    assert parse_url(quote(password, safe="")) == expected
    try:
        assert parse_url(password) == expected
    except ValueError as error:
        assert "percent-encode" in str(error) and set("#/?") & set(password)


@pytest.mark.parametrize(
    "url",
    [
        "mqtt://127.0.0.1:1883/hunter2@127.0.0.1",
        "mqtt://me:a@127.0.0.1/hunter2@127.0.0.1",
        "mqtt://127.0.0.1:hunter2",
        "mqtt://me:hunter2@127.0.0.1/a#",
        "mqtt://me:hunter2@127.0.0.1/a?b",
        "mqtt:/me:hunter2@127.0.0.1",
        "http://me:hunter2@127.0.0.1",
    ],
)
def test_invalid_url_is_rejected_without_being_printed(url):
    result = run_dv_run(SAMPLE_PHOTO, "--mqtt", url)
    assert result.exit_code == 2 and "hunter2" not in result.output
