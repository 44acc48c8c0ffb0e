"""The pipeline of `dv-run` and `dv-serve`: sources, a model, sinks and the HTTP server."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING, Any

import click
from tqdm import tqdm

from dualview.classifier import Classifier
from dualview.cli.common import Command, configure_logging
from dualview.cli.config_file import apply_camera_settings
from dualview.cli.run_arguments import insert_omitted_values, validate_options, validate_save_option
from dualview.cli.shutdown import PendingInputs, Shutdown
from dualview.errors import DualViewError, SourceError
from dualview.loading import load
from dualview.results import Result
from dualview.server.model_manager import ModelManager
from dualview.streaming.events import Event
from dualview.streaming.sinks import Sink
from dualview.streaming.sinks.console import Console
from dualview.streaming.sinks.context import SinkContext, SinkHealth
from dualview.streaming.sinks.factory import SinkOptions, open_sinks
from dualview.streaming.sinks.stdout import StdoutSink
from dualview.streaming.sources import Source, SourceKind, parse_sources
from dualview.streaming.stream import Stream

if TYPE_CHECKING:
    from dualview.history.store import History

log = logging.getLogger(__name__)
LOAD_OPTIONS = (
    "backend",
    "device",
    "threshold",
    "framing",
    "closed_set",
    "classes",
    "min_confidence",
)
STREAM_OPTIONS = (
    "every_frame",
    "smooth",
    "task",
    "max_escalation",
    "resolution",
    "fps",
    "timeout",
    "decoder",
)
SMALL_BATCH_SIZES = (1, 4)  # few, because each batch size needs its own TensorRT engines
MEMORY_HISTORY_BYTES = 32 * 2**20  # for dv-run --serve without --history
IDLE_POLL_SECONDS = 0.1


class RunCommand(Command):
    """Adds options with an optional value, and logging that never blocks."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, insert_omitted_values(args))

    @contextmanager
    def open_log(self, ctx: click.Context) -> Iterator[None]:
        """Log through a queue: with `2>&1` or journald, stderr stalls whenever stdout does."""
        shutdown = ctx.ensure_object(Shutdown)
        console = Console(sys.stderr, "stderr", SinkHealth(), shutdown.is_signaled)
        configure_logging(partial(console.write_line, is_live=True))
        try:
            yield
        finally:
            with suppress(DualViewError):  # there is nowhere to report a failure of stderr
                console.close()
            configure_logging()


class SinkGroup:
    """Sends each event to its sinks in order. Any thread may send.

    Args:
        stack: Closes the sinks, in the reverse order of `add_sink`.
    """

    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack
        self.sinks: list[Sink] = []
        self.lock = threading.Lock()
        self.has_failed = False

    def add_sink(self, sink: Sink, is_first: bool = False) -> None:
        self.stack.callback(self.close_sink, sink)
        self.sinks.insert(0 if is_first else len(self.sinks), sink)

    def send(self, event: Event) -> None:
        with self.lock:
            for sink in self.sinks:
                sink.send(event)

    def close_sink(self, sink: Sink) -> None:
        try:
            sink.close()
        except DualViewError as error:  # logged here, or one sink's error would hide another's
            log.error("%s", error)
            self.has_failed = True


class Pipeline:
    """One run of a command. The modules of optional parts are imported only if they are used.

    Args:
        options: The command's parameters.
        shutdown: The request to stop.
        address: The host and port to serve on, if any.
        is_persistent: Whether to stay up after the sources end, and to follow the model's files.

    Raises:
        click.UsageError: The options are invalid.
    """

    def __init__(
        self,
        options: dict[str, Any],
        shutdown: Shutdown,
        address: tuple[str, int] | None,
        is_persistent: bool,
    ) -> None:
        self.options = options
        self.shutdown = shutdown
        self.address = address
        self.is_persistent = is_persistent
        validate_options(options)
        self.inputs = parse_sources([*options["source_arguments"], *options["camera"]])
        self.sources = [each for each in self.inputs if isinstance(each, Source)]
        self.invalid_sources = [each for each in self.inputs if isinstance(each, SourceError)]
        self.source_settings = apply_camera_settings(options, self.inputs)
        options["save_to_file"] = validate_save_option(
            options["save"], self.sources, options["overwrite"]
        )

    def run(self) -> int:
        """Run until the end or a signal, and return the exit status."""
        if not self.sources and not self.is_persistent:  # report that before a model loads
            console = Console(sys.stdout, "stdout", SinkHealth(), self.shutdown.is_signaled)
            with closing(self.create_stdout_sink(lambda _: False, console)) as stdout_sink:
                for error in self.invalid_sources:
                    stdout_sink.send(error)
            return 1
        with ExitStack() as stack:
            history = self.open_history(stack)
            models = stack.enter_context(closing(self.load_model()))
            if self.address:
                models.classifier.enable_dynamic_batching()
            stream = models.classifier.stream(
                self.inputs,
                **{name: self.options[name] for name in STREAM_OPTIONS},
                **self.source_settings,
                wait_for_cameras=self.is_persistent,
            )
            stack.enter_context(stream)
            if self.is_persistent:  # stops after the sinks, since it may wait for an engine build
                stack.enter_context(models.watch_files())
            return self.run_stream(stream, models, history)

    def open_history(self, stack: ExitStack) -> "History | None":
        path = self.options["history"]
        if not (path or self.address):
            return None
        from dualview.history.store import History

        max_bytes = self.options["history_gb"] * 1e9 if path else MEMORY_HISTORY_BYTES
        return stack.enter_context(closing(History(path, max_bytes, self.options["keep"])))

    def load_model(self) -> ModelManager:
        options = self.options
        default_batch_size = None if self.is_persistent else select_batch_size(self.sources)
        load_model: Callable[..., Classifier] = partial(
            load,
            **{name: options[name] for name in LOAD_OPTIONS},
            top_k=options["top_k"] or 5,
            max_batch=options["max_batch"] or default_batch_size,
        )
        models = ModelManager(load_model(options["model"]), load_model, options["classes"])
        log.info("%s", models.classifier)
        return models

    def create_stdout_sink(self, is_live: Callable[[str], bool], console: Console) -> StdoutSink:
        options = self.options
        return StdoutSink(
            options["as_json"],
            options["top_k"] or 1,
            options["visits"],
            options["every_frame"],
            is_live,
            console,
        )

    def run_stream(self, stream: Stream, models: ModelManager, history: "History | None") -> int:
        shutdown = self.shutdown
        registry = stream.source_registry
        context = SinkContext(stream.stats, registry, stream.backpressure)
        health = context.register_sink("stdout")
        on_broken_pipe = shutdown.request_stop if self.is_persistent else stream.stop
        console = Console(sys.stdout, "stdout", health, shutdown.is_signaled, on_broken_pipe)
        context.backpressure.register_check(console.writer.is_congested)
        pending_inputs = PendingInputs(self.sources, registry.is_live)
        if history:
            stream.visit_ids = history.visit_ids

        def log_summary() -> None:
            if stream.stats.frames > 1 or shutdown.is_requested:
                log.info("%s", stream.stats.format_summary())

        with shutdown.handle_signals(stream.stop), ExitStack() as stack:
            stack.callback(log_summary)
            sinks = SinkGroup(stack)
            # Closed last, since it may wait for its reader.
            sinks.add_sink(self.create_stdout_sink(registry.is_live, console))
            sinks.add_sink(pending_inputs)
            self.open_outputs(sinks, context, models, history)
            if history and self.options.get("frigate"):
                self.start_frigate_bridge(sinks, context, models, history)
            with create_progress_bar(self.sources) as progress_bar:
                for event in stream.events():
                    sinks.send(event)
                    if isinstance(event, Result):
                        progress_bar.update()
            has_only_stills = all(source.kind is SourceKind.IMAGE for source in self.sources)
            is_showing_still = self.options["show"] and stream.stats.frames and has_only_stills
            if is_showing_still:
                log.info("press q in the window to quit")
            while (is_showing_still or self.is_persistent) and not shutdown.is_requested:
                time.sleep(IDLE_POLL_SECONDS)
        if self.is_persistent:
            return int(sinks.has_failed)
        has_pending_output = console.writer.has_pending_file_tasks()
        if shutdown.is_signaled() and (pending_inputs.has_files() or has_pending_output):
            return shutdown.get_exit_status()
        has_silent_source = any(each.received_count == 0 for each in registry.get_live_snapshots())
        return 1 if stream.stats.failure_count or sinks.has_failed or has_silent_source else 0

    def open_outputs(
        self,
        sinks: SinkGroup,
        context: SinkContext,
        models: ModelManager,
        history: "History | None",
    ) -> None:
        options = self.options
        on_image_saved = None
        if history:
            from dualview.history.sink import HistorySink

            history_sink = HistorySink(history, context)
            sinks.add_sink(history_sink, is_first=True)
            on_image_saved = history_sink.link_kept_image
        if history and self.address:
            from dualview.server.http_server import start_server
            from dualview.server.live_state import LiveState

            state = LiveState(context, self.invalid_sources, self.is_persistent)
            token, max_queue = options["token"], options["max_queue"]
            server = start_server(self.address, token, max_queue, models, history, state)
            sinks.stack.enter_context(server)
            sinks.add_sink(state)
        sink_options = SinkOptions(
            **{each.name: options[each.name] for each in fields(SinkOptions)}
        )
        for sink in open_sinks(sink_options, context, self.shutdown.request_stop, on_image_saved):
            sinks.add_sink(sink)

    def start_frigate_bridge(
        self, sinks: SinkGroup, context: SinkContext, models: ModelManager, history: "History"
    ) -> None:
        from dualview.server.frigate import FrigateBridge, FrigateOptions

        options = self.options
        frigate_options = FrigateOptions(
            options["frigate"],
            options["mqtt"],
            options["frigate_topic"],
            options["frigate_label"],
            {name: each.min_confidence for name, each in options["camera_settings"].items()},
        )
        bridge = FrigateBridge(frigate_options, models, history.visit_ids, context, sinks.send)
        sinks.stack.callback(bridge.close)


def select_batch_size(sources: Sequence[Source]) -> int | None:
    """Return the smallest batch size that holds one frame per source, or None for the default.

    Only a video file can supply several frames at once.
    """
    if any(source.kind is SourceKind.VIDEO for source in sources):
        return None
    return next((size for size in SMALL_BATCH_SIZES if size >= len(sources)), None)


def create_progress_bar(sources: Sequence[Source]) -> "tqdm[Any]":
    """Return a progress bar, disabled for live sources, a single image, or redirected stderr."""
    videos = [source for source in sources if source.kind is SourceKind.VIDEO]
    is_single_image = len(sources) == 1 and not videos
    if any(source.is_live for source in sources) or is_single_image or not sys.stderr.isatty():
        return tqdm(disable=True)
    from dualview.streaming.sources.video import count_frames

    frame_counts = [count_frames(video) or 0 for video in videos]
    total = sum(frame_counts) + len(sources) - len(videos) if all(frame_counts) else None
    return tqdm(total=total, unit=" frames", leave=False)
