"""Parsing and validation of the arguments of `dv-run` and `dv-serve`."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from dualview.errors import FrameError
from dualview.imaging.boxes import parse_corners
from dualview.server.access_token import validate_token
from dualview.server.frigate_url import FrigateUrl
from dualview.streaming.sinks.broker import Broker
from dualview.streaming.sources import Source
from dualview.streaming.sources.mask import Mask
from dualview.streaming.sources.roi import Corners
from dualview.system.indirection import resolve_value

T = TypeVar("T")
# Options whose value may be omitted: (pattern of an explicit value, value when omitted)
OPTIONAL_VALUES = {
    "--smooth": (r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", "0.5"),
    "--serve": (r"([\w.-]*:|\[.*\]:)?\d+", "8080"),
}


def insert_omitted_values(arguments: Sequence[str]) -> list[str]:
    """Append the default to each option in `OPTIONAL_VALUES` that is not followed by a value.

    Otherwise click would parse the source in `--smooth video.mp4` as the option's value.
    """
    completed = []
    for argument, next_argument in zip(arguments, [*arguments[1:], ""], strict=False):
        pattern, default = OPTIONAL_VALUES.get(argument, (".*", ""))
        is_omitted = default and not re.fullmatch(pattern, next_argument)
        completed.append(f"{argument}={default}" if is_omitted else argument)
    return completed


def parse_resolution(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d{0,4})[xX]([1-9]\d{0,4})", text)):
        raise ValueError(f"{text!r} is not WIDTHxHEIGHT, such as 1920x1080")
    return int(match[1]), int(match[2])


def parse_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"{text!r} is not [HOST:]PORT")
    return host.strip("[]") or "127.0.0.1", int(port)


def parse_roi(text: str) -> tuple[str | None, Corners]:
    """Return the source name, or None for all sources, and the corners of the ROI."""
    name, _, box = text.rpartition("=")
    coordinates = re.split(r"\s*[,;\s]\s*", box.strip(" []()"))
    try:
        return name or None, parse_corners(coordinates, "the ROI")
    except FrameError as error:
        raise click.BadParameter(str(error)) from None


def parse_mask(text: str) -> tuple[str | None, str]:
    """Return the source name, or None for all sources, and the path of a valid mask."""
    name, _, path = ("", "", text) if os.path.isfile(text) else text.rpartition("=")
    try:
        Mask(path)  # fails before the model is loaded
    except FrameError as error:
        raise click.BadParameter(str(error)) from None
    return name or None, path


def parse_secret(parse: Callable[[str], T], reference: str) -> T:
    """Parse a value that may be given as `env:VARIABLE` or `@FILE`, and must not be shown."""
    try:
        return parse(resolve_value(reference))
    except ValueError as error:  # for a ValueError, click would quote the URL and its password
        raise click.BadParameter(str(error)) from None


def parse_broker(reference: str) -> Broker:
    return parse_secret(Broker, reference)


def parse_frigate_url(reference: str) -> FrigateUrl:
    return parse_secret(FrigateUrl, reference)


def parse_token(reference: str) -> str:
    return parse_secret(validate_token, reference)


def parse_topic_prefix(text: str) -> str:
    if not text or set("+#") & set(text):
        raise ValueError(f"{text!r} must not be empty or contain the MQTT wildcards + and #")
    return text.rstrip("/")


def validate_options(options: dict[str, Any]) -> None:
    """Raise `click.UsageError` for conflicting options or an unusable `--csv` file."""
    if options["every_frame"] and (options["visits"] or options["keep"]):
        raise click.UsageError("--every-frame disables tracking, which --visits and --keep need")
    if options["home_assistant"] and not options["mqtt"]:
        raise click.UsageError("--home-assistant needs --mqtt URL")
    if options["csv"]:
        from dualview.streaming.sinks.csv_file import validate_csv_path

        try:
            validate_csv_path(options["csv"], options["visits"], options["overwrite"])
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="--csv") from error


def validate_save_option(path: Path | None, sources: Sequence[Source], overwrite: bool) -> bool:
    """Return whether `--save` names a single file. Raise `click.BadParameter` if it is invalid."""
    if path is None:
        return False
    from dualview.streaming.sinks.recording import validate_save_path

    try:
        return validate_save_path(path, sources, overwrite)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--save") from error
