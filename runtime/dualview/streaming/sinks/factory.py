"""Construction of the sinks that the options of `dv-run` select."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from dualview.streaming.sinks import Sink
from dualview.streaming.sinks.context import SinkContext

if TYPE_CHECKING:
    from dualview.streaming.sinks.broker import Broker
    from dualview.streaming.sinks.snapshots import SaveCallback


@dataclass(frozen=True)
class SinkOptions:
    """The output options of `dv-run`, named after their flags.

    `save_to_file` is whether `save` is a single file instead of a directory.
    """

    show: bool
    mqtt: "Broker | None"
    save: Path | None
    save_to_file: bool
    save_gb: float
    home_assistant: bool
    keep: Path | None
    keep_gb: float
    csv: Path | None
    visits: bool
    overwrite: bool


def open_sinks(
    options: SinkOptions,
    context: SinkContext,
    on_quit: Callable[[], None],
    on_image_saved: "SaveCallback | None",
) -> Iterator[Sink]:
    """Yield each selected sink as it opens, so the caller can close it if a later one fails.

    The imports are deferred to keep start-up short.

    Args:
        options: The sinks to open.
        context: The stream's shared state.
        on_quit: Called when the user closes the window.
        on_image_saved: Called for each image that `--keep` saves.
    """
    if options.show:
        from dualview.streaming.sinks.window import WindowSink

        yield WindowSink(context, on_quit)
    if options.mqtt:
        from dualview.streaming.sinks.mqtt import MqttSink

        yield MqttSink(options.mqtt, context, options.home_assistant)
    if options.save:
        from dualview.streaming.sinks.recording import RecordingSink

        yield RecordingSink(options.save, options.save_to_file, context, options.save_gb * 1e9)
    find_saved_path = None
    if options.keep:
        from dualview.streaming.sinks.snapshots import SnapshotSink

        snapshot_sink = SnapshotSink(options.keep, options.keep_gb * 1e9, context, on_image_saved)
        find_saved_path = snapshot_sink.find_saved_path
        yield snapshot_sink
    if options.csv:
        from dualview.streaming.sinks.csv_file import CsvSink

        yield CsvSink(options.csv, options.visits, options.overwrite, context, find_saved_path)
