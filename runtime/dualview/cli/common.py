"""Shared parts of the commands: logging, error reporting, `--version` and the model options."""

import io
import logging
import math
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click
from tqdm import tqdm

from dualview.errors import DualViewError, get_first_line
from dualview.inference.backends.factory import BACKENDS
from dualview.loading import MAX_BATCH
from dualview.system.hardware import parse_gpu_index
from dualview.system.redaction import escape_control_characters, redact
from dualview.system.version import VERSION

Function = TypeVar("Function", bound=Callable[..., Any])
PACKAGES = ("dualview", "dualview_plugins", "dualview_training", "dualview_export")
MODEL_HELP = (
    "Bundle directory, checkpoint directory or timm model name. "
    "[default: ./dv-bundle, else ./dv-checkpoint, else an ImageNet ViT-S]"
)
SIGNAL_EXIT_OFFSET = 128  # a shell reports a process that signal N ended as 128 + N


def write_stderr_line(line: str) -> None:
    tqdm.write(line, sys.stderr)  # above any progress bar


class StderrHandler(logging.Handler):
    """Writes each record as one line, with secrets redacted and control characters escaped."""

    def __init__(self, write_line: Callable[[str], None]) -> None:
        super().__init__()
        self.write_line = write_line

    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        self.write_line(escape_control_characters(redact(level + record.getMessage())))


def configure_logging(write_line: Callable[[str], None] = write_stderr_line) -> None:
    """Send the INFO and higher records of `PACKAGES` to `write_line`."""
    for package in PACKAGES:
        logger = logging.getLogger(package)
        logger.handlers = [StderrHandler(write_line)]
        logger.propagate = False
        logger.setLevel(logging.INFO)
    # These libraries warn about malformed files, which the readers report more clearly.
    warnings.filterwarnings("ignore", module="PIL")
    logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


def flush_stdout() -> None:
    """Raise a `DualViewError` that names stdout if its buffered text cannot be written."""
    try:
        print(end="", flush=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        with open(os.devnull, "wb") as devnull:  # or Python's flush at exit would fail again
            os.dup2(devnull.fileno(), sys.stdout.fileno())
        raise DualViewError(f"cannot write to stdout: {get_first_line(error)}") from error


class Command(click.Command):
    """The base class of every command.

    It adds `--version` and `-h`, configures logging, and reports a `DualViewError` or an `OSError`
    as one line with exit status 1.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        click.version_option(VERSION, message="dualview %(version)s")(self)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # the locale may be unable to encode a label
            sys.stdout.reconfigure(errors="backslashreplace")
        with self.open_log(ctx):
            try:
                try:
                    return super().invoke(ctx)
                finally:
                    flush_stdout()  # text that failed to be written is still in the buffer
            except BrokenPipeError:
                raise  # click handles it by exiting without a message
            except KeyboardInterrupt:
                ctx.exit(SIGNAL_EXIT_OFFSET + signal.SIGINT)
            except DualViewError as error:
                message = str(error)
            except OSError as error:
                message = (f"{error.filename}: " if error.filename else "") + get_first_line(error)
            logging.getLogger("dualview").error("%s", message)
        ctx.exit(1)

    @contextmanager
    def open_log(self, ctx: click.Context) -> Iterator[None]:
        """Configure logging for the duration of the command. Subclasses may redirect it."""
        configure_logging()
        yield

    def make_context(self, *args: Any, **extra: Any) -> click.Context:
        extra = {"show_default": True, "help_option_names": ["-h", "--help"], **extra}
        try:
            return super().make_context(*args, **extra)
        except click.UsageError as error:
            message = redact(error.format_message())
            raise click.UsageError(message, error.ctx) from None


class FiniteFloatRange(click.FloatRange):
    """A `click.FloatRange` that also rejects NaN, which passes every range check."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return self.fail("nan is not a number", param, ctx) if math.isnan(number) else number


def parse_device(value: str) -> str:
    if value != "cpu":
        parse_gpu_index(value)
    return value


device_option = click.option(
    "--device",
    type=parse_device,
    metavar="cpu|cuda[:N]",
    help="Device to run on; N is a GPU index. [default: a GPU if one is usable, else the CPU]",
)
backend_option = click.option(
    "--backend",
    type=click.Choice(BACKENDS),
    default="auto",
    help="Inference backend. auto selects one for the model and device, and falls back to the "
    "CPU if the GPU is unusable.",
)


def detections_option(purpose: str) -> Callable[[Function], Function]:
    """Return the `--detections` decorator. `purpose` is the end of the help text."""
    return click.option(
        "--detections",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help=f"A detector's boxes, in MegaDetector's JSON format. {purpose}",
    )


def max_batch_option(default: str) -> Callable[[Function], Function]:
    """Return the `--max-batch` decorator. `default` describes the default in the help text."""
    return click.option(
        "--max-batch",
        type=click.IntRange(1, MAX_BATCH),
        metavar="N",
        help="Maximum number of frames per forward pass. Each value needs its own TensorRT "
        f"engines. [default: {default}]",
    )


def model_options(function: Function) -> Function:
    """Add the options that correspond to the arguments of `dualview.load`."""
    options = (
        click.option("--model", metavar="PATH", help=MODEL_HELP),
        backend_option,
        device_option,
        click.option(
            "--threshold",
            type=FiniteFloatRange(0, 1),
            metavar="PROBABILITY",
            help="Escalate a frame to the local view if the confidence of the global view is "
            "below this value. 0 never escalates, and 1 always does. [default: the model's]",
        ),
        click.option(
            "--framing",
            type=click.Choice(["whole", "center"]),
            help="Input of the global view: the whole frame resized to a square, or a centre "
            "crop. [default: the model's]",
        ),
        click.option(
            "--closed-set",
            is_flag=True,
            help="Disable out-of-distribution detection, so that an input unlike every class is "
            "given the top class instead of unknown.",
        ),
    )
    for option in reversed(options):
        function = option(function)
    return function
