"""Validation that every image of a data set can be decoded, before it is used."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm

from dualview.datasets.sample import Sample
from dualview.errors import SourceError
from dualview.formats.fingerprints import Fingerprint, compute_fingerprint
from dualview.system.hardware import count_usable_cores

log = logging.getLogger(__name__)
BATCH_SIZE = 1024  # `Executor.map` queues a future for every input at once


def filter_readable_samples(samples: list[Sample]) -> list[Sample]:
    return list(fingerprint_samples(samples))


def fingerprint_samples(
    samples: Sequence[Sample], *, quiet: bool = False
) -> dict[Sample, Fingerprint]:
    """Return the fingerprints of the readable samples, in order. Log the rest unless `quiet`."""

    def try_fingerprint(sample: Sample) -> Fingerprint | None:
        try:
            return compute_fingerprint(sample.path)
        except SourceError as error:
            if not quiet:
                log.warning("skipped %s", error)
            return None

    with ThreadPoolExecutor(min(count_usable_cores(), 8)) as pool:
        batches = (samples[i : i + BATCH_SIZE] for i in range(0, len(samples), BATCH_SIZE))
        results = (result for batch in batches for result in pool.map(try_fingerprint, batch))
        fingerprints = tqdm(results, "checking", len(samples), leave=False, disable=None)
        return {
            sample: fingerprint
            for sample, fingerprint in zip(samples, fingerprints, strict=True)
            if fingerprint
        }
