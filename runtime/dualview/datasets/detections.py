"""Reader for a detector's boxes in MegaDetector's JSON format, and cropping of samples to them."""

import codecs
import json
import logging
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any

import ijson
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from dualview.datasets.names import normalize_to_nfc
from dualview.datasets.sample import Sample
from dualview.errors import DataError, get_first_line
from dualview.formats.artifact import format_validation_error

log = logging.getLogger(__name__)
DEFAULT_THRESHOLD = 0.2  # MegaDetector 5's typical_detection_threshold
UNCLASSIFIED_CATEGORIES = ("person", "human", "vehicle")
# Detectors overshoot the image's edges slightly. A box in pixels is far outside these limits.
Fraction = Annotated[float, Field(ge=-0.5, le=1.5)]


class DetectorRecord(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class DetectorBox(DetectorRecord):
    """One element of an image's `detections`. The field names are the format's keys."""

    category: str
    conf: Annotated[float, Field(ge=0, le=1)]
    bbox: tuple[Fraction, Fraction, Fraction, Fraction]
    frame_number: Annotated[int, Field(ge=0)] | None = None

    def overlaps_image(self) -> bool:
        """Return whether the intersection of `bbox` with the image has a positive area."""
        x, y, width, height = self.bbox
        return max(x, 0) < min(x + width, 1) and max(y, 0) < min(y + height, 1)


class DetectorEntry(DetectorRecord):
    """One element of `images`, without its `file`."""

    detections: list[DetectorBox] | None = None
    failure: str | None = None


class DetectorInfo(DetectorRecord):
    """The file's categories by ID, and the confidence from which a box counts as an object."""

    categories: Annotated[dict[Annotated[str, Field(pattern=r"^\d+$")], str], Field(min_length=1)]
    threshold: Annotated[float, Field(ge=0, le=1)] = DEFAULT_THRESHOLD

    def is_object(self, box: DetectorBox) -> bool:
        return box.conf >= self.threshold and box.category in self.categories

    def is_animal(self, box: DetectorBox) -> bool:
        """Return whether `box` is an object to classify: visible, and not a person or vehicle."""
        return (
            self.is_object(box)
            and box.overlaps_image()
            and self.categories[box.category].casefold() not in UNCLASSIFIED_CATEGORIES
        )


def read_json_items(path: Path, prefix: str) -> Iterator[Any]:
    """Yield the values at the ijson `prefix`, without loading the whole file."""
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
        file.seek(0)
        # Only `read` is exposed: ijson prefers `readinto`, which would bypass the transcoding.
        reader = SimpleNamespace(read=codecs.EncodedFile(file, "utf-8", encoding).read)
        try:
            yield from ijson.items(reader, prefix, use_float=True)
        except (ijson.JSONError, UnicodeError) as error:
            raise DataError(f"{path} is not valid JSON: {get_first_line(error)}") from error


def read_detector_info(path: Path) -> DetectorInfo:
    """Read the categories and the threshold of the file at `path`.

    Raises:
        DataError: The file is not in MegaDetector's format.
    """
    categories = next(read_json_items(path, "detection_categories"), None)
    if categories is None:
        raise DataError(f"{path} has no detection_categories; expected MegaDetector's JSON format")
    info = next(read_json_items(path, "info"), None)
    metadata = info.get("detector_metadata") if isinstance(info, dict) else None
    threshold = metadata.get("typical_detection_threshold") if isinstance(metadata, dict) else None
    try:
        return DetectorInfo(
            categories=categories, threshold=DEFAULT_THRESHOLD if threshold is None else threshold
        )
    except ValidationError as error:
        raise DataError(f"{path} is invalid: {format_validation_error(error)}") from error


def build_path_key(path: str) -> bytes:
    """Return the normalised path reversed, so that an index can search by its last components."""
    normalized = os.path.normpath(normalize_to_nfc(path).replace("\\", "/"))
    return normalized.encode(errors="surrogatepass")[::-1]


class DetectionIndex:
    """A file's entries by image path, in a temporary database so that memory use is constant.

    Raises:
        DataError: The file at `path` is not in MegaDetector's format.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.directory = os.path.dirname(os.path.abspath(path))
        self.example_name = ""
        self.database = sqlite3.connect("")
        try:
            self.database.execute("CREATE TABLE entries (key BLOB PRIMARY KEY, entry TEXT)")
            self.database.executemany("REPLACE INTO entries VALUES (?, ?)", self._read_entries())
        except BaseException:
            self.close()
            raise

    def find_entry(self, root: Path, name: str) -> DetectorEntry | None:
        """Return the entry of the image whose path relative to `root` is `name`.

        The entry's path may be absolute, or relative to the detections file or to `root`. Failing
        that, it may be the only one that ends with the name of `root` and `name`.
        """
        absolute_root = os.path.abspath(root)
        absolute_path = os.path.join(absolute_root, name)
        rows = []
        for candidate in (absolute_path, os.path.relpath(absolute_path, self.directory), name):
            query = "SELECT entry FROM entries WHERE key = ?"
            if rows := self.database.execute(query, (build_path_key(candidate),)).fetchall():
                break
        else:
            key = build_path_key(f"{os.path.basename(absolute_root)}/{name}")
            rows = self.database.execute(
                "SELECT entry FROM entries WHERE key = ? OR (key > ? AND key < ?) LIMIT 2",
                (key, key + b"/", key + b"0"),  # "0" follows "/" in ASCII
            ).fetchall()
        return DetectorEntry.model_validate_json(rows[0][0]) if len(rows) == 1 else None

    def build_mismatch_error(self, root: Path) -> DataError:
        example = f"such as {self.example_name!r}" if self.example_name else "if any"
        return DataError(
            f"{self.path} lists none of the files in {root}; its paths, {example}, must be "
            "absolute, or relative to that directory or to the detections file"
        )

    def close(self) -> None:
        self.database.close()

    def _read_entries(self) -> Iterator[tuple[bytes, str]]:
        for index, item in enumerate(read_json_items(self.path, "images.item")):
            name = item.get("file") if isinstance(item, dict) else None
            if not isinstance(name, str):
                raise DataError(f"{self.path}: images[{index}] has no file name")
            try:
                entry = DetectorEntry.model_validate(item)
            except ValidationError as error:
                raise DataError(
                    f"{self.path}: the entry of {name} is invalid: {format_validation_error(error)}"
                ) from error
            self.example_name = self.example_name or name
            yield build_path_key(name), entry.model_dump_json(exclude_none=True)


def crop_samples(samples: Sequence[Sample], root: Path, detections: Path) -> list[Sample]:
    """Set each sample's `crop` to its most confident animal box, and omit those that have none.

    Raises:
        DataError: `detections` is invalid, or has an animal box for none of `samples`.
    """
    info = read_detector_info(detections)
    cropped = []
    unlisted_paths = []
    with closing(DetectionIndex(detections)) as index:
        for sample in samples:
            entry = index.find_entry(root, os.path.relpath(sample.path, root))
            if entry is None:
                unlisted_paths.append(sample.path)
            elif boxes := list(filter(info.is_animal, entry.detections or ())):
                best_box = max(boxes, key=lambda box: box.conf)
                cropped.append(replace(sample, crop=best_box.bbox, box=None))
        if len(unlisted_paths) == len(samples):
            raise index.build_mismatch_error(root)
    condition = f"animal box with a confidence of at least {info.threshold:g}"
    if not cropped:
        raise DataError(f"{detections} has no {condition} for any image in {root}")
    if unlisted_paths:
        log.warning(
            "skipped %d images that %s does not list, such as %s",
            *(len(unlisted_paths), detections, unlisted_paths[0]),
        )
    if empty_count := len(samples) - len(cropped) - len(unlisted_paths):
        log.warning("skipped %d images that have no %s", empty_count, condition)
    return cropped
