"""Grouping and stratified selection of samples."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

import numpy as np

from dualview.datasets import Sample


def group_samples(
    samples: Collection[Sample], key: Callable[[Sample], object]
) -> list[list[Sample]]:
    """Return the samples grouped by `key`, in order of first appearance."""
    groups = defaultdict(list)
    for sample in samples:
        groups[key(sample)].append(sample)
    return list(groups.values())


def select_stratified_subset(samples: Sequence[Sample], max_per_class: int) -> list[Sample]:
    """Return up to `max_per_class` random samples of each class. The seed is fixed."""
    shuffled = [samples[index] for index in np.random.default_rng(0).permutation(len(samples))]
    classes = group_samples(shuffled, lambda sample: sample.label)
    return [sample for members in classes for sample in members[:max_per_class]]
