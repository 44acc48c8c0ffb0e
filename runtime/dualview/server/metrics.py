"""Export of the stream's and the server's counters in the Prometheus text format."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dualview.server.inference_service import InferenceService
from dualview.streaming.sinks.context import SinkContext

# (metric type, name suffix, attribute of `SourceSnapshot`, help text)
SOURCE_METRICS = (
    (GaugeMetricFamily, "online", "is_online", "Whether a live source is delivering frames."),
    (GaugeMetricFamily, "outage_start", "outage_start", "Unix time of the outage's start, or 0."),
    (CounterMetricFamily, "received", "received_count", "Frames received from a live source."),
    (CounterMetricFamily, "dropped", "dropped_count", "Frames replaced before inference."),
    (GaugeMetricFamily, "shedding", "is_shedding", "Whether a live source is shedding load."),
    (CounterMetricFamily, "skipped", "skipped_count", "Frames left undecoded to shed load."),
    (CounterMetricFamily, "reconnects", "reconnect_count", "Reconnections of a live source."),
    (CounterMetricFamily, "visits", "visit_count", "Finished visits of a live source."),
)


class MetricsCollector(Collector):
    """Collects stream, request, sink, source and process metrics on each scrape."""

    def __init__(self, context: SinkContext, service: InferenceService) -> None:
        self.context = context
        self.service = service
        self.collector_registry = CollectorRegistry()
        self.collector_registry.register(self)
        ProcessCollector(registry=self.collector_registry)

    def render_metrics(self) -> bytes:
        return generate_latest(self.collector_registry)

    def collect(self) -> Iterator[Metric]:
        stats = self.context.stats
        for name, help_text, value in (
            ("dualview_frames", "Frames classified.", stats.frames),
            ("dualview_escalated", "Frames escalated to the local view.", stats.escalated_count),
            ("dualview_failures", "Inputs that failed.", stats.failure_count),
            ("dualview_looks", "Forward passes of a network.", stats.looks),
            ("dualview_visits", "Finished visits.", stats.visits),
            ("dualview_requests", "Inference requests admitted.", self.service.request_count),
            (
                "dualview_requests_rejected",
                "Requests refused with 503.",
                self.service.rejected_count,
            ),
        ):
            yield CounterMetricFamily(name, help_text, value)
        yield GaugeMetricFamily(
            "dualview_request_queue", "Unfinished inference requests.", self.service.queue_length
        )
        sink_ok = GaugeMetricFamily("dualview_sink_ok", "Whether an output works.", labels=["sink"])
        sink_dropped = CounterMetricFamily(
            "dualview_sink_dropped", "Items that an output could not deliver.", labels=["sink"]
        )
        for name, health in self.context.sink_health.items():
            sink_ok.add_metric([name], 0 if health.error else 1)
            sink_dropped.add_metric([name], health.dropped_count)
        yield from (sink_ok, sink_dropped)
        latency = GaugeMetricFamily(
            "dualview_latency_seconds", "Latency of recent frames.", labels=["quantile"]
        )
        for percentile, latency_ms in stats.latency_percentiles().items():
            latency.add_metric([str(percentile / 100)], latency_ms / 1000)
        yield latency
        snapshots = self.context.source_registry.get_live_snapshots()
        for metric_type, suffix, attribute, help_text in SOURCE_METRICS:
            metric = metric_type(f"dualview_source_{suffix}", help_text, labels=["source"])
            for snapshot in snapshots:
                metric.add_metric([snapshot.name], getattr(snapshot, attribute) or 0)
            yield metric
