"""Select disjoint sets of images for calibration and for accuracy validation."""

import logging
import random
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from dualview.datasets import Level, Sample, read_dataset
from dualview.datasets.detections import crop_samples
from dualview.datasets.masks import exclude_masks
from dualview.datasets.validation import filter_readable_samples
from dualview.errors import DataError
from dualview.formats.checkpoint import DataSource, TrainingRecord
from dualview.imaging.images import find_images
from dualview.streaming.sources import SourceOptions, open_frames
from dualview_export.frame_sampling import sample_camera_frames, save_frames

log = logging.getLogger(__name__)
MAX_CALIBRATION_IMAGES = 128
MAX_VALIDATION_IMAGES = 256
MAX_IMAGES = MAX_CALIBRATION_IMAGES + MAX_VALIDATION_IMAGES
MIN_IMAGES = 16
# With fewer held-out images, validation also uses training images that calibration does not.
MIN_HELD_OUT_IMAGES = 32
VIDEO_SEGMENT_COUNT = 12
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


@dataclass(frozen=True)
class ExportData:
    """Two disjoint lists of samples."""

    calibration: list[Sample]
    validation: list[Sample]


def collect_export_data(
    data: Path | None,
    camera: int | None,
    training: TrainingRecord | None,
    temporary_directory: Path,
) -> ExportData | None:
    """Collect images from the first of `camera`, `data` and `training` that is given.

    Args:
        data: An image directory, a data set or a video file.
        camera: A camera index.
        training: The checkpoint's record of its training data.
        temporary_directory: Receives the frames of a video or camera. It must outlive the result.

    Returns:
        None if no source is given, or if only `training` is and its images are unusable.

    Raises:
        DataError: `data` or `camera` gives fewer than `MIN_IMAGES` readable images.
    """
    if camera is not None:
        with closing(open_frames(camera, SourceOptions())) as frames:
            samples = save_frames(sample_camera_frames(frames), temporary_directory, MAX_IMAGES)
            return split_by_time(samples, f"camera {camera}")
    if data is None:
        return collect_training_data(training) if training else None
    if data.is_file() and data.suffix.lower() not in TABLE_SUFFIXES:
        with closing(open_frames(data, SourceOptions())) as frames:
            return split_by_time(save_frames(frames, temporary_directory, MAX_IMAGES), str(data))
    held_out_paths: set[Path] = set()
    if training:  # `data` may be a copy of the training directory
        held_out_paths = get_held_out_paths(training)
        held_out_paths |= {(data / name).resolve() for name in training.held_out}
    sources = {Path(s.data): s for s in training.all_sources} if training else {}
    source = sources.get(data.resolve(), DataSource(data=str(data)))
    samples = list_samples(data, source.level, source.detections_path)
    return split_randomly(samples, held_out_paths, str(data))


def collect_training_data(training: TrainingRecord) -> ExportData | None:
    """Collect images from every data set in `training`, or return None if they are unusable.

    After incremental training, the earlier data sets hold the only images of the earlier classes.
    """
    samples = []
    for source in training.all_sources:
        try:
            samples += list_samples(Path(source.data), source.level, source.detections_path)
        except (DataError, OSError) as error:
            log.warning("the training images cannot be used: %s", error)
    if not samples:
        return None
    try:
        return split_randomly(samples, get_held_out_paths(training), training.data)
    except DataError as error:
        log.warning("the training images cannot be used: %s", error)
        return None


def get_held_out_paths(training: TrainingRecord) -> set[Path]:
    """Return the resolved paths of the images that training used for validation."""
    return {
        Path(source.data, name).resolve()
        for source in training.all_sources
        for name in source.held_out
    }


def list_samples(
    data: Path, level: Level | None = None, detections: Path | None = None
) -> list[Sample]:
    """List the images in `data`, excluding the test split unless there is no other."""
    if data.is_dir():
        paths = list(find_images(data))
        is_flat_directory = 2 * sum(path.parent == data for path in paths) > len(paths)
        if is_flat_directory:
            samples = [Sample(path, path.parent.name) for path in exclude_masks(paths, data)]
            return crop_samples(samples, data, detections) if detections else samples
    samples = read_dataset(data, level, detections=detections)
    return [sample for sample in samples if sample.split != "test"] or samples


def split_randomly(
    samples: list[Sample], held_out_paths: set[Path], source_name: str
) -> ExportData:
    """Shuffle `samples` in place and split them, preferring held-out images for validation."""
    random.Random(0).shuffle(samples)
    held_out = {
        sample
        for sample in samples
        if sample.split == "val" or (held_out_paths and sample.path.resolve() in held_out_paths)
    }
    remaining = [sample for sample in samples if sample not in held_out]
    validation = []
    if remaining:
        validation = filter_readable_samples(
            [sample for sample in samples if sample in held_out][:MAX_VALIDATION_IMAGES]
        )
    if len(validation) >= MIN_HELD_OUT_IMAGES:
        calibration = filter_readable_samples(remaining[:MAX_CALIBRATION_IMAGES])
        return require_min_images(ExportData(calibration, validation), source_name)
    remaining = filter_readable_samples((remaining or samples)[: MAX_IMAGES - len(validation)])
    calibration_count = min(MAX_CALIBRATION_IMAGES, len(remaining) // 2)
    validation += remaining[calibration_count:]
    return require_min_images(ExportData(remaining[:calibration_count], validation), source_name)


def split_by_time(frames: Sequence[Sample], source_name: str) -> ExportData:
    """Assign every third segment of `frames` to calibration, and the others to validation.

    Adjacent frames are near duplicates, so a random split would leak between the two sets.
    """
    calibration: list[Sample] = []
    validation: list[Sample] = []
    for index, frame in enumerate(frames):
        segment_index = VIDEO_SEGMENT_COUNT * index // len(frames)
        (calibration if segment_index % 3 == 0 else validation).append(frame)
    return require_min_images(ExportData(calibration, validation), source_name)


def require_min_images(data: ExportData, source_name: str) -> ExportData:
    """Return `data`, or raise `DataError` if it has too few images."""
    image_count = len(data.calibration) + len(data.validation)
    if image_count < MIN_IMAGES or not data.calibration:
        raise DataError(
            f"{source_name} has {image_count} readable images; "
            f"an export requires at least {MIN_IMAGES}"
        )
    return data
