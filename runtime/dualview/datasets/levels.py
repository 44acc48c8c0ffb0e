"""Selection of the level of nested directories that gives the class label."""

import logging
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Literal

from dualview.datasets.sample import SPLIT_NAMES, Sample
from dualview.errors import DataError
from dualview.formats.snapshot_directory import decode_label

log = logging.getLogger(__name__)
Level = int | Literal["last"]  # 1 is the top level; "last" is the image's parent directory


def parse_level(text: str) -> Level:
    if text == "last":
        return "last"
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"{text!r} is not a number from 1 up, or 'last'")
    return int(text)


def label_by_level(samples: list[Sample], root: Path, level: Level | None) -> list[Sample]:
    """Relabel `samples`, which have top-level labels, by their directory at `level`.

    With `level=None`, keep the labels and warn if the directories are nested.

    Raises:
        DataError: An image is nested less deeply than `level`.
    """
    hierarchies = {sample: get_class_hierarchy(sample, root) for sample in samples}
    if level is None:
        warn_if_nested(list(hierarchies.values()))
        return samples
    directories_by_label = defaultdict(set)
    relabeled = []
    for sample, hierarchy in hierarchies.items():
        depth = len(hierarchy) if level == "last" else level
        if depth > len(hierarchy):
            raise DataError(
                f"{sample.path} has no directory at level {level}; "
                "--level last uses each image's parent directory"
            )
        directories_by_label[hierarchy[depth - 1]].add("/".join(hierarchy[:depth]))
        relabeled.append(replace(sample, label=hierarchy[depth - 1]))
    if collisions := [
        sorted(directories) for directories in directories_by_label.values() if len(directories) > 1
    ]:
        log.warning(
            "directories of the same name are one class, such as %s and %s", *collisions[0][:2]
        )
    return relabeled


def get_class_hierarchy(sample: Sample, root: Path) -> list[str]:
    """Return the directory names from the top-level class to the image, without split names."""
    directories = list(map(decode_label, sample.path.parent.relative_to(root).parts))
    subdirectories = directories[directories.index(sample.label) + 1 :]
    return [sample.label, *(name for name in subdirectories if name.lower() not in SPLIT_NAMES)]


def warn_if_nested(hierarchies: list[list[str]]) -> None:
    classes = {hierarchy[0] for hierarchy in hierarchies}
    nested = classes - {hierarchy[0] for hierarchy in hierarchies if len(hierarchy) == 1}
    if not nested:
        return
    choices = [
        f"--level {depth} gives {len({hierarchy[depth - 1] for hierarchy in hierarchies})}"
        for depth in range(2, min(map(len, hierarchies)) + 1)
    ]
    if len(set(map(len, hierarchies))) > 1:
        choices.append(f"--level last gives {len({hierarchy[-1] for hierarchy in hierarchies})}")
    log.warning(
        "%d of the %d class directories contain only subdirectories. The top level is used as "
        "the class, as with --level 1; %s",
        *(len(nested), len(classes), ", ".join(choices)),
    )
