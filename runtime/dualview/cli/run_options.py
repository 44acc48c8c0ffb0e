"""The options of `dv-run` and `dv-serve`. A configuration file may hold those of both."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from dualview.cli.common import FiniteFloatRange, max_batch_option, model_options
from dualview.cli.config_file import apply_config_file
from dualview.cli.run_arguments import (
    parse_address,
    parse_broker,
    parse_frigate_url,
    parse_mask,
    parse_resolution,
    parse_roi,
    parse_token,
    parse_topic_prefix,
)
from dualview.decoding.interface import DECODER_NAMES
from dualview.streaming.sources import SourceOptions
from dualview.streaming.tracking.task import TASKS

Decorator = Callable[[Any], Any]
DEFAULT_HISTORY = "dv-history"


def add_options(*option_groups: Sequence[Decorator]) -> Decorator:
    """Return a decorator that adds the options of each group, in order."""

    def decorate(function: Any) -> Any:
        for option in reversed([option for group in option_groups for option in group]):
            function = option(function)
        return function

    return decorate


def load_config(context: click.Context, _option: click.Parameter, path: Path | None) -> Any:
    if path is None:
        return {}
    all_options = add_options(SHARED_OPTIONS, RUN_OPTIONS, SERVE_OPTIONS)(lambda: None)
    return apply_config_file(context, path, click.command("all")(all_options).params)


def create_history_option(default: str | None) -> Decorator:
    return click.option(
        "--history",
        type=click.Path(dir_okay=False, path_type=Path),
        default=default,
        help="Store each visit with its image in this SQLite file.",
    )


SHARED_OPTIONS: tuple[Decorator, ...] = (
    click.option(
        "--config",
        "camera_settings",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        is_eager=True,
        callback=load_config,
        help="Read options and per-camera settings from this TOML file. The command line "
        "overrides it.",
    ),
    click.argument("source_arguments", metavar="[SOURCE]...", nargs=-1),
    click.option(
        "--camera",
        type=click.IntRange(min=0),
        multiple=True,
        metavar="N",
        help="Read the local camera with index N, such as 0 for /dev/video0. Repeatable.",
    ),
    model_options,
    click.option(
        "--classes",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="Predict only the classes in this file, which has one name per line. Confidences are "
        "renormalised over them.",
    ),
    max_batch_option(
        "32 on a GPU and 4 on a CPU; in dv-run, 1 or 4 for up to that many cameras or images"
    ),
    click.option(
        "--top-k",
        type=click.IntRange(min=1),
        metavar="K",
        help="Number of classes to report for each result. [default: 1 in text, 5 in other "
        "outputs]",
    ),
    click.option(
        "--resolution",
        type=parse_resolution,
        metavar="WxH",
        help="Frame size to request from local cameras, in pixels, such as 1920x1080.",
    ),
    click.option(
        "--fps",
        type=FiniteFloatRange(0.01, 10_000),
        metavar="FPS",
        help="Maximum frames per second from each live source. It is also requested from local "
        "cameras, and an image URL is polled at this rate. [default: no limit]",
    ),
    click.option(
        "--timeout",
        type=FiniteFloatRange(0.01, 3600),
        default=SourceOptions.timeout,
        metavar="SECONDS",
        help="Reconnect to a live source after this many seconds without data.",
    ),
    click.option(
        "--decoder",
        type=click.Choice(DECODER_NAMES),
        default="auto",
        help="Decode video in software or in NVIDIA hardware. auto uses the hardware on a Jetson "
        "or with a GPU backend, and falls back to software for video that it refuses.",
    ),
    click.option(
        "--smooth",
        type=FiniteFloatRange(0, 3600),
        default=0.0,
        show_default=False,
        metavar="[SECONDS]",
        help="Smooth the class probabilities of videos and live sources with an exponential "
        "moving average of this time constant, in seconds. [default: off; 0.5 if the value is "
        "omitted]",
    ),
    click.option(
        "--min-confidence",
        type=FiniteFloatRange(0, 1),
        default=0.0,
        metavar="PROBABILITY",
        help="Report unknown if the probability of the top class is below this value.",
    ),
    click.option(
        "--roi",
        type=parse_roi,
        multiple=True,
        callback=lambda _context, _option, named_rois: dict(named_rois),
        metavar="[NAME=]X0,Y0,X1,Y1",
        help="Classify only this region of interest of every source, or of the source NAME. "
        "Coordinates are pixels, or fractions of the frame size if none exceeds 1. Repeatable.",
    ),
    click.option(
        "--mask",
        type=parse_mask,
        multiple=True,
        callback=lambda _context, _option, named_masks: dict(named_masks),
        metavar="[NAME=]FILE",
        help="Ignore the pixels of every source, or of the source NAME, that are black in this "
        "image. It is stretched to the frame size. Repeatable.",
    ),
    click.option(
        "--task",
        type=click.Choice(TASKS),
        default="auto",
        help="Whether a visit is a tracked object, or a state of the whole scene such as an open "
        "door. auto infers it for each source.",
    ),
    click.option(
        "--max-escalation",
        type=FiniteFloatRange(0, 1),
        metavar="FRACTION",
        help="Maximum fraction of frames to escalate to the local view, least confident first. "
        "[default: no limit]",
    ),
    click.option(
        "--every-frame",
        is_flag=True,
        help="Classify every whole frame, without motion detection or object tracking. "
        "Incompatible with --visits and --keep.",
    ),
    click.option(
        "--visits",
        is_flag=True,
        help="Output one record per visit of a tracked object instead of one per frame, on stdout "
        "and in --csv.",
    ),
    click.option("--json", "as_json", is_flag=True, help="Print JSON lines instead of text."),
    click.option(
        "--show", is_flag=True, help="Show annotated frames in a window. Press q or Esc to quit."
    ),
    click.option(
        "--save",
        type=click.Path(path_type=Path),
        help="Save annotated frames in this directory or, for a single input, in this image or "
        "video file. Live sources are recorded in segments of up to 10 minutes.",
    ),
    click.option(
        "--save-gb",
        type=FiniteFloatRange(0.001, 1e6),
        default=20.0,
        metavar="GB",
        help="Size limit of the live recordings in --save, in gigabytes. Beyond it, the oldest "
        "segments are deleted, including those of earlier runs.",
    ),
    click.option(
        "--keep",
        type=click.Path(file_okay=False, path_type=Path),
        help="Save the best image of each visit, and a copy of each still image, in this "
        "directory, with one subdirectory per label.",
    ),
    click.option(
        "--keep-gb",
        type=FiniteFloatRange(0, 1e6),
        default=2.0,
        metavar="GB",
        help="Size limit of the --keep directory, in gigabytes. Beyond it, images from live "
        "sources are skipped. Nothing is deleted.",
    ),
    click.option(
        "--csv",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Append one row per frame, or per visit with --visits, to this .csv file.",
    ),
    click.option(
        "--overwrite",
        is_flag=True,
        help="Allow --save to replace an existing file, and --csv to replace one with other "
        "columns.",
    ),
    click.option(
        "--mqtt",
        type=parse_broker,
        metavar="URL|env:VARIABLE|@FILE",
        help="Publish labels, visits and availability to the broker at "
        "mqtt[s]://[USER:PASSWORD@]HOST[:PORT][/TOPIC]. Read the URL from an environment variable "
        "or a file to keep its password off the command line.",
    ),
    click.option(
        "--home-assistant",
        is_flag=True,
        help="Announce each live source to Home Assistant through MQTT discovery. Requires --mqtt.",
    ),
    click.option(
        "--history-gb",
        type=FiniteFloatRange(0.001, 1e6),
        default=5.0,
        metavar="GB",
        help="Size limit of --history, in gigabytes. Beyond it, the oldest visits are deleted, "
        "except those that a user has confirmed or corrected.",
    ),
    click.option(
        "--token",
        type=parse_token,
        envvar="DUALVIEW_TOKEN",
        show_envvar=True,
        metavar="TOKEN|env:VARIABLE|@FILE",
        help="Require this token in HTTP requests. [default: none on a loopback address; on any "
        "other, one that is generated and stored]",
    ),
    click.option(
        "--max-queue",
        type=click.IntRange(1, 100_000),
        default=128,
        metavar="N",
        help="Maximum number of unfinished HTTP inference requests. Further ones get status 503.",
    ),
)
RUN_OPTIONS: tuple[Decorator, ...] = (
    create_history_option(None),
    click.option(
        "--serve",
        type=parse_address,
        metavar="[[HOST:]PORT]",
        help="Serve the page and the HTTP API of dv-serve until the run ends. HOST is 127.0.0.1 "
        "and PORT is 8080 if omitted.",
    ),
)
SERVE_OPTIONS: tuple[Decorator, ...] = (
    create_history_option(DEFAULT_HISTORY),
    click.option(
        "--bind",
        type=parse_address,
        default="127.0.0.1:8080",
        metavar="[HOST:]PORT",
        help="Address to serve on. Any other than a loopback address requires a token.",
    ),
    click.option(
        "--frigate",
        type=parse_frigate_url,
        metavar="URL|env:VARIABLE|@FILE",
        help="Classify the events of the Frigate at http[s]://[USER:PASSWORD@]HOST:PORT, and set "
        "their sub labels. Requires --mqtt with Frigate's broker.",
    ),
    click.option(
        "--frigate-label",
        multiple=True,
        default=["bird"],
        metavar="LABEL",
        help="Classify the Frigate events that have this label. Repeatable.",
    ),
    click.option(
        "--frigate-topic",
        type=parse_topic_prefix,
        default="frigate",
        metavar="PREFIX",
        help="The topic_prefix in Frigate's MQTT configuration.",
    ),
)
