"""Readers for labelled image data sets in common layouts."""

from collections.abc import Sequence
from pathlib import Path

from dualview.datasets.cub import is_cub_layout, read_cub_layout
from dualview.datasets.detections import crop_samples
from dualview.datasets.directories import read_class_directories
from dualview.datasets.exports import read_export
from dualview.datasets.groups import group_by_pattern
from dualview.datasets.labels import match_labels
from dualview.datasets.levels import Level, label_by_level
from dualview.datasets.sample import Sample
from dualview.datasets.table import read_table
from dualview.errors import DataError

__all__ = ["Level", "Sample", "get_dataset_root", "read_dataset"]


def read_dataset(
    path: Path,
    level: Level | None = None,
    group: str | None = None,
    model_labels: Sequence[str] = (),
    detections: Path | None = None,
) -> list[Sample]:
    """Read a CSV file, a labelling tool's export, the CUB layout, or class directories.

    Args:
        path: The data set's file or directory.
        level: The depth of nested class directories that gives the label, from 1, or `"last"`.
        group: A regular expression whose match in a path identifies images of the same object.
        model_labels: Labels are normalised, and take the spelling of any that they match here.
        detections: A file in MegaDetector's format, whose boxes crop the images.

    Raises:
        DataError: `path` is missing, malformed or ambiguous, or has no labelled images.
    """
    if not path.exists():
        raise DataError(f"{path} does not exist")
    samples = read_annotated_dataset(path)
    if samples is None:
        samples = label_by_level(read_class_directories(path), path, level)
    elif level not in (None, 1):
        raise DataError(f"--level {level} needs class directories, but {path} has a label table")
    if not samples:
        raise DataError(
            f"{path} has no labelled images; give a directory with a subdirectory per class, "
            "the CUB or NABirds layout, or a CSV file of path and label"
        )
    if group:
        samples = group_by_pattern(samples, group, get_dataset_root(path))
    if detections:
        samples = crop_samples(samples, get_dataset_root(path), detections)
    return match_labels(samples, model_labels)


def get_dataset_root(path: Path) -> Path:
    """Return the directory that the image paths of the data set at `path` are relative to."""
    return path if path.is_dir() else path.parent


def read_annotated_dataset(path: Path) -> list[Sample] | None:
    """Read a data set whose labels are in a file. Return None for any other layout."""
    if path.is_file():
        return read_table(path)
    return read_cub_layout(path) if is_cub_layout(path) else read_export(path)
