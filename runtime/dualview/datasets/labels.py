"""Label normalisation, so that visually identical spellings name the same class."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache

from dualview.datasets.names import normalize_to_nfc
from dualview.datasets.sample import Sample
from dualview.formats.snapshot_directory import decode_label

# Soft hyphen, zero-width spaces and bidirectional controls. The zero-width joiner and non-joiner
# are excluded: they are part of the spelling in Persian, Indic scripts and emoji.
INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")


def normalize_label(label: str) -> str:
    """Return `label` in NFC, without invisible characters, and with whitespace collapsed."""
    return " ".join(normalize_to_nfc(INVISIBLE.sub("", label)).split())


def create_label_matcher(model_labels: Sequence[str] = ()) -> Callable[[str], str]:
    """Return a function that maps a label to its spelling in `model_labels`, else normalises it.

    A model's own labels are never rewritten, since its users' programs compare against them. They
    may be unnormalised, or be the percent-encoded names of `--keep` directories.
    """
    spellings = {normalize_label(decode_label(label)): label for label in model_labels}
    spellings |= {normalize_label(label): label for label in model_labels}
    spellings |= {label: label for label in model_labels}

    @cache
    def match_label(label: str) -> str:
        normalized = normalize_label(label) or label
        return spellings.get(normalized, normalized)

    return match_label


def match_labels(samples: Iterable[Sample], model_labels: Sequence[str] = ()) -> list[Sample]:
    """Return `samples` with each label spelled as in `model_labels`, else normalised."""
    match_label = create_label_matcher(model_labels)
    return [
        sample
        if (label := match_label(sample.label)) == sample.label
        else replace(sample, label=label)
        for sample in samples
    ]
