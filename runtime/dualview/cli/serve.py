"""The `dv-serve` command, the long-running form of `dv-run`."""

import sys
from typing import Any

import click

from dualview.cli.pipeline import Pipeline, RunCommand
from dualview.cli.run_options import SERVE_OPTIONS, SHARED_OPTIONS, add_options
from dualview.cli.shutdown import Shutdown


@click.command(cls=RunCommand)
@add_options(SERVE_OPTIONS, SHARED_OPTIONS)
@click.pass_obj
def main(shutdown: Shutdown, /, **options: Any) -> None:
    """Serve an inference API, and a page with live cameras and the history of their visits.

    Each SOURCE is as for dv-run, and none is required. The service stays up when its sources end,
    and switches to a new model when the model's files are replaced.

    The exit status is 0 after SIGINT or SIGTERM, 1 if the service failed or an output lost data,
    and 2 for a usage error.
    """
    if options["frigate"] and not options["mqtt"]:
        raise click.UsageError("--frigate needs --mqtt URL, the broker that Frigate publishes to")
    sys.exit(Pipeline(options, shutdown, options["bind"], is_persistent=True).run())
