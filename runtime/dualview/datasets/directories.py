"""Reader for one directory per class, optionally below train, val and test directories."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from dualview.datasets.masks import exclude_masks
from dualview.datasets.sample import SPLIT_NAMES, Sample, Split, find_directory_splits
from dualview.errors import DataError
from dualview.formats.snapshot_directory import UNKNOWN_DIRECTORY, decode_label
from dualview.imaging.images import find_files, find_images, is_ancestor_link, is_hidden, is_image

log = logging.getLogger(__name__)


def read_class_directories(root: Path) -> list[Sample]:
    """Return the samples below `root`, labelled by their top-level class directory.

    Raises:
        DataError: `root` contains both split directories and class directories.
    """
    directories = list_subdirectories(root)
    # A class can also be named "train", but it then has no subdirectories.
    splits = [
        path
        for path in directories
        if path.name.lower() in SPLIT_NAMES and list_subdirectories(path)
    ]
    if not splits:
        samples = read_classes({root: "train"}, root)
        if inner_splits := find_directory_splits(((s.path, s.label) for s in samples), root):
            return [replace(s, split=split) for s, split in zip(samples, inner_splits, strict=True)]
        return samples
    for other in directories:
        if other not in splits and any(find_images(other)):
            if other.name.lower() not in SPLIT_NAMES and not list_subdirectories(other):
                raise DataError(
                    f"{root} mixes the split directory {splits[0].name!r} with the class directory "
                    f"{other.name!r}; move every class into a split, or none"
                )
            log.warning("%s is not a labelled train, val or test split and is skipped", other)
    return read_classes({split: SPLIT_NAMES[split.name.lower()] for split in splits}, root)


def read_classes(splits: Mapping[Path, Split], root: Path) -> list[Sample]:
    directories_by_split = {split: list_subdirectories(split, root) for split in splits}
    class_directories = {
        directory.resolve()
        for directories in directories_by_split.values()
        for directory in directories
    }
    samples = []
    for split, directories in directories_by_split.items():
        if (split / UNKNOWN_DIRECTORY).is_dir():
            log.info("%s is not a class and is skipped", split / UNKNOWN_DIRECTORY)
        for directory in directories:
            paths = exclude_masks(find_class_images(directory, root, class_directories), directory)
            if not paths:
                log.warning("class %s has no images and is skipped", directory)
            samples += [Sample(path, decode_label(directory.name), splits[split]) for path in paths]
        unlabeled_paths = [
            path for path in split.iterdir() if not is_hidden(path.name) and is_image(path)
        ]
        if samples and unlabeled_paths:
            log.warning(
                "%d images in %s are outside any class directory and are skipped",
                len(unlabeled_paths),
                split,
            )
    return samples


def find_class_images(directory: Path, root: Path, class_directories: set[Path]) -> list[Path]:
    """Return the images of a class, except those linked from another class or split.

    Images below an `_unknown` directory at any depth are unlabelled, and are excluded too.
    """
    resolved_directory = directory.resolve()
    image_paths = find_files(directory, is_image, (root.resolve(), directory.parent.resolve()))
    paths: list[Path] = []
    for parent, images in groupby(image_paths, lambda path: path.parent):
        if UNKNOWN_DIRECTORY in parent.relative_to(directory.parent).parts:
            continue
        resolved_parent = parent.resolve()
        owner = next(
            (
                ancestor
                for ancestor in (resolved_parent, *resolved_parent.parents)
                if ancestor in class_directories
            ),
            resolved_directory,
        )
        if owner == resolved_directory:
            paths += images
        else:
            log.warning("%s is linked from another class or split and is skipped", parent)
    return paths


def list_subdirectories(directory: Path, root: Path | None = None) -> list[Path]:
    """Return the visible subdirectories of `directory`, sorted.

    Excludes `_unknown`, and symbolic links to `directory`, to `root` or to their ancestors.
    """
    ancestors = (directory.resolve(), (root or directory).resolve())
    visible = (
        path
        for path in directory.iterdir()
        if not is_hidden(path.name) and path.name != UNKNOWN_DIRECTORY
    )
    return sorted(
        path for path in visible if path.is_dir() and not is_ancestor_link(path, ancestors)
    )
