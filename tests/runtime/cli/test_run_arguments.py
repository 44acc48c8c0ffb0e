"""Parsing of the arguments of `dv-run`."""

from pathlib import Path

import click
import pytest

from dualview import SAMPLE_PHOTO
from dualview.cli.run import main
from dualview_testing.support import (
    run_dv_run,
)


@pytest.mark.parametrize("source", [".", "2027.01.08"])
def test_smooth_does_not_consume_a_directory_as_its_value(source):
    parameters = main.make_context("dv-run", ["--smooth", source]).params
    assert (parameters["smooth"], parameters["source_arguments"]) == (0.5, (source,))


@pytest.mark.parametrize("reference", ["env:BROKER", "@url.txt", "@variable.txt"])
def test_mqtt_url_is_read_from_variable_or_file(reference, monkeypatch):
    url = "mqtt://me:hunter2@127.0.0.1:1884/site"
    monkeypatch.setenv("BROKER", url)
    Path("url.txt").write_text(f'# broker\r\n"{url}"\r\n', encoding="utf-8-sig")
    Path("variable.txt").write_text("env:BROKER\n")
    broker = main.make_context("dv-run", ["--mqtt", reference]).params["mqtt"]
    assert (broker.password, broker.port, broker.topic) == ("hunter2", 1884, "site")


@pytest.mark.parametrize(
    ("reference", "expected_message"),
    [
        ("env:UNSET_BROKER", "UNSET_BROKER is not set"),
        ("env:BROKER", "the URL must be mqtt"),
        ("@two.txt", "holds 2"),
        ("@gone.txt", "No such file"),
        ("@mqtt://me:hunter2@127.0.0.1", "No such file"),
    ],
)
def test_invalid_mqtt_reference_reveals_no_secret(reference, expected_message, monkeypatch):
    monkeypatch.setenv("BROKER", "hunter2")
    Path("two.txt").write_text("hunter2\nhunter2\n")
    result = run_dv_run(SAMPLE_PHOTO, "--mqtt", reference)
    assert result.exit_code == 2 and expected_message in result.stderr
    assert "hunter2" not in result.output


def test_serve_defaults_to_loopback():
    def parse_serve_option(*arguments):
        return main.make_context("dv-run", list(arguments)).params["serve"]

    assert (
        parse_serve_option("--serve", "a.mp4")
        == parse_serve_option("--serve")
        == ("127.0.0.1", 8080)
    )
    assert parse_serve_option("--serve", "9000") == ("127.0.0.1", 9000)
    assert parse_serve_option("--serve", "jetson-nano:9000") == ("jetson-nano", 9000)
    assert parse_serve_option("--serve", "[::1]:9000") == ("::1", 9000)


def test_every_option_has_a_help_text():
    options = [parameter for parameter in main.params if isinstance(parameter, click.Option)]
    assert [option.name for option in options if not option.help] == []
