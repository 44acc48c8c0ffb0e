"""The `dv-run` command, which streams sources through a classifier to the selected sinks."""

import sys
from typing import Any

import click

from dualview.cli.pipeline import Pipeline, RunCommand
from dualview.cli.run_options import RUN_OPTIONS, SHARED_OPTIONS, add_options
from dualview.cli.shutdown import Shutdown


@click.command(cls=RunCommand)
@add_options(SHARED_OPTIONS, RUN_OPTIONS)
@click.pass_obj
def main(shutdown: Shutdown, /, **options: Any) -> None:
    """Classify images, videos and live cameras.

    Each SOURCE is an image or video file, a directory, a glob, a URL, csi://N or a GStreamer
    pipeline. Prefix a video or live source with NAME= to name it in the outputs.

    The exit status is 0 on success, 1 if an input or output failed, 2 for a usage error, and 130
    or 143 if SIGINT or SIGTERM arrived before all files were processed.
    """
    if not options["source_arguments"] and not options["camera"]:
        raise click.UsageError("specify a SOURCE or --camera N")
    sys.exit(Pipeline(options, shutdown, options["serve"], is_persistent=False).run())
