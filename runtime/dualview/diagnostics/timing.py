"""Measures a model's start-up time, throughput, latency and memory use."""

import resource
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from itertools import cycle, islice
from statistics import fmean
from typing import Any

from dualview.arrays import Pixels
from dualview.classifier import Classifier
from dualview.inference.profiling import time_repeatedly
from dualview.loading import load

BATCH_SIZES = (1, 8, 32, 128)


def time_model(frames: Sequence[Pixels], seconds: float, **load_options: Any) -> dict[str, Any]:
    """Return the metrics that `dv-bench` reports for one model.

    Call it in a new process: otherwise the start-up time and peak memory are not valid.

    Args:
        frames: The BGR frames to classify.
        seconds: The minimum duration of each measurement.
        **load_options: The arguments of `dualview.load`.
    """
    started_at = time.perf_counter()
    with load(**load_options) as classifier:
        classifier(frames[0])
        startup_seconds = time.perf_counter() - started_at
        results = classifier.predict(frames)
        return {
            "model": classifier.model,
            **asdict(classifier.info),
            "startup_s": startup_seconds,
            "escalation_rate": fmean(result.views == 2 for result in results),
            "frames_per_second": measure_frame_rates(classifier, frames, seconds),
            **classifier.profile(frames, seconds=seconds),
            "peak_memory_mb": get_peak_memory() / 1e6,
        }


def measure_frame_rates(
    classifier: Classifier, frames: Sequence[Pixels], seconds: float
) -> dict[int, float]:
    """Return the frames per second of `predict` by batch size.

    Every batch size processes all of `frames`, so that escalation rates are comparable.
    """

    def predict_frames(batch_size: int, frame_count: int) -> None:
        frame_cycle = cycle(frames)
        for _ in range(frame_count // batch_size):
            classifier.predict(list(islice(frame_cycle, batch_size)))

    batch_sizes = [
        batch_size for batch_size in BATCH_SIZES if batch_size <= 4 * classifier.max_batch
    ]
    frame_counts = {
        batch_size: -(-len(frames) // batch_size) * batch_size for batch_size in batch_sizes
    }
    return {
        batch_size: frame_count
        / fmean(time_repeatedly(partial(predict_frames, batch_size, frame_count), seconds))
        for batch_size, frame_count in frame_counts.items()
    }


def get_peak_memory() -> int:
    """Return this process's peak resident set size in bytes."""
    # Linux carries ru_maxrss over from the parent process, but not VmHWM.
    if sys.platform == "linux":
        with open("/proc/self/status") as status:
            return 1024 * next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
