"""The `dv-bench` command."""

import json
import logging
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from itertools import islice
from multiprocessing import get_context
from typing import Any

import click

from dualview.arrays import Pixels
from dualview.cli.common import (
    MODEL_HELP,
    Command,
    FiniteFloatRange,
    backend_option,
    configure_logging,
    device_option,
    max_batch_option,
)
from dualview.default_model import resolve_default_model
from dualview.diagnostics.system import collect_findings
from dualview.diagnostics.timing import time_model
from dualview.errors import BackendError, SourceError
from dualview.imaging.images import SAMPLE_PHOTO
from dualview.imaging.resample import resize
from dualview.streaming.sources import SourceKind, SourceOptions, parse_sources
from dualview.streaming.sources.readers import read_frames
from dualview.streaming.sources.stills import read_still
from dualview.system.redaction import escape_control_characters

log = logging.getLogger(__name__)
MAX_FRAMES = 32
MAX_BYTES = 2**28


@click.command(cls=Command)
@click.argument("source_names", metavar="[SOURCE]...", nargs=-1)
@click.option(
    "--model", "models", multiple=True, metavar="PATH", help=f"Repeat to compare. {MODEL_HELP}"
)
@backend_option
@device_option
@max_batch_option("32 on a GPU, 4 on a CPU")
@click.option(
    "--seconds", type=FiniteFloatRange(0, 600), default=2.0, help="Duration of each measurement."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def main(
    source_names: tuple[str, ...],
    models: tuple[str, ...],
    seconds: float,
    as_json: bool,
    **load_options: Any,
) -> None:
    """Benchmark models on frames from SOURCE, by default a sample image at 1080p."""
    frames = read_sample_frames(source_names)
    timings = []
    for model in models or [resolve_default_model(load_options["backend"])]:
        with ProcessPoolExecutor(1, get_context("spawn"), configure_logging) as executor:
            future = executor.submit(time_model, frames, seconds, model=model, **load_options)
            try:
                metrics = future.result()
            except BrokenProcessPool:
                raise BackendError(
                    f"the benchmark process for {model} died; it may have run out of memory"
                ) from None
        log.info("model %(model)s, backend %(backend)s, device %(device)s, %(precision)s", metrics)
        timings.append(metrics)
    system = {finding.topic: finding.value for finding in collect_findings()}
    frame_summary = f"{len(frames)}, the first {frames[0].shape[1]}x{frames[0].shape[0]}"
    if as_json:
        print(json.dumps({"system": system, "frames": frame_summary, "models": timings}))
        return
    for topic, value in {**system, "Frames": frame_summary}.items():
        print(f"{topic:<14}{value}")
    print("", *map(escape_control_characters, format_comparison_table(timings)), sep="\n")


def read_sample_frames(source_names: tuple[str, ...]) -> list[Pixels]:
    sources = parse_sources(source_names or [SAMPLE_PHOTO])
    frames: list[Pixels] = []
    for source in sources:
        if isinstance(source, SourceError):
            raise source
    for source in sources[:: max(1, len(sources) // MAX_FRAMES)][:MAX_FRAMES]:
        assert not isinstance(source, SourceError)
        if source.kind is not SourceKind.IMAGE:
            with closing(read_frames(source, SourceOptions())) as reader:
                frames += [
                    frame.image for frame in islice(reader, max(1, MAX_FRAMES // len(sources)))
                ]
        elif isinstance(still := read_still(source.location), SourceError):
            raise still
        else:
            frames.append(still.image if source_names else resize(still.image, 1920, 1080))
        if sum(frame.nbytes for frame in frames) > MAX_BYTES:
            break
    return frames


def format_comparison_table(timings: list[dict[str, Any]]) -> list[str]:
    """Format the metrics as the lines of a table with one column per model."""
    columns = [dict(flatten_metrics(metrics)) for metrics in timings]
    names = list(dict.fromkeys(name for column in columns for name in column))
    table = [names, *([column.get(name, "-") for name in names] for column in columns)]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in table]
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def flatten_metrics(metrics: dict[Any, Any], prefix: str = "") -> list[tuple[str, str]]:
    """Convert nested metrics to (row name, formatted value) pairs."""
    rows = []
    for key, value in metrics.items():
        name = prefix + (f"at batch {key}" if isinstance(key, int) else key.replace("_", " "))
        if isinstance(value, dict):
            rows += flatten_metrics(value, f"{name}, ")
        else:
            rows.append((name, f"{value:.4g}" if isinstance(value, float) else str(value)))
    return rows
