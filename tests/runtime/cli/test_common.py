"""Behaviour that every command inherits from `Command`."""

import click

from dualview.cli.common import Command


def test_write_error_on_stdout_is_reported(monkeypatch, capsys):
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", full)
        assert (
            Command("dv-test", callback=lambda: click.echo("x")).main([], standalone_mode=False)
            == 1
        )
    assert "cannot write to stdout: No space" in capsys.readouterr().err
