"""The report's list of images, and thumbnails for as many of them as fit in its size limit."""

import base64
import logging
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

import cv2
import numpy as np

from dualview.arrays import Pixels
from dualview.errors import SourceError
from dualview.evaluation.sample_results import SampleResult
from dualview.imaging.boxes import normalize_box
from dualview.imaging.large_jpeg import read_lazy_image
from dualview.imaging.lazy_image import OVERSAMPLING, LazyImage
from dualview.inference.decision import DecisionRule

log = logging.getLogger(__name__)
THUMBNAIL_SIDE = 480  # of the longer side, in pixels
THUMBNAIL_QUALITY = 70
MAX_THUMBNAIL_COUNT = 1000  # bounds the time, as the byte limit does not for simple images
MAX_CORRECTED_THUMBNAIL_COUNT = 48
Kind = Literal["mistake", "regressed", "corrected", "other"]  # a regression is also a mistake


class Entry(NamedTuple):
    kind: Kind
    result: SampleResult


def select_entries(
    results: Sequence[SampleResult], ood_results: Sequence[SampleResult], min_confidence: float
) -> list[Entry]:
    """Return the mistakes, the local view's corrections and the labelled others, by confidence."""
    rule = DecisionRule(min_confidence=min_confidence)
    entries = [Entry("other", result) for result in ood_results if not result.unknown]
    for result in results:
        if not result.is_correct():
            is_regressed = (
                result.escalated
                and result.is_correct("global")
                and rule.is_accepted(result.global_confidence, result.global_distance)
            )
            entries.append(Entry("regressed" if is_regressed else "mistake", result))
        elif not result.is_correct("global"):
            entries.append(Entry("corrected", result))
    return sorted(entries, key=lambda entry: -entry.result.confidence)


def rank_for_thumbnails(entries: Sequence[Entry]) -> list[int]:
    """Return the indices of `entries` in the order in which they get thumbnails.

    Every confused pair's most confident image precedes any pair's second. Corrections come last.
    """
    pair_counts: Counter[tuple[str, str | None]] = Counter()
    ranks = {}
    corrected_indices = []
    for index, (kind, result) in enumerate(entries):
        if kind == "corrected":
            corrected_indices.append(index)
        else:
            pair = result.sample.label, result.predicted_label
            ranks[index] = pair_counts[pair]
            pair_counts[pair] += 1
    indices = sorted(ranks, key=ranks.__getitem__)
    return (indices + corrected_indices[:MAX_CORRECTED_THUMBNAIL_COUNT])[:MAX_THUMBNAIL_COUNT]


def build_entry_rows(
    entries: Sequence[Entry], label_ids: dict[str, int], data_root: Path, others_root: Path | None
) -> list[list[Any]]:
    """Return the entries in the compact form that `report.js` unpacks."""
    rows = []
    for kind, result in entries:
        name = os.path.relpath(result.sample.path, others_root if kind == "other" else data_root)
        row = [
            kind,
            Path(name).as_posix(),
            label_ids.get(result.sample.label),
            label_ids[result.predictions["gated"]],
            label_ids[result.predictions["global"]],
            round(result.confidence, 3),
            int(result.unknown),
        ]
        rows.append(row)
    return rows


def build_directory_url(directory: Path, report_path: Path) -> str:
    """Return the URL of `directory` relative to the report, with a trailing slash."""
    relative_path = Path(os.path.relpath(directory.resolve(), report_path.resolve().parent))
    return quote(os.fsencode(relative_path.as_posix())) + "/"


def build_thumbnails(entries: Sequence[Entry], byte_limit: int) -> dict[int, dict[str, Any]]:
    """Return thumbnails by entry index, whose total length as JSON is at most `byte_limit`."""
    thumbnails = {}
    for index in rank_for_thumbnails(entries):
        try:
            thumbnail = build_thumbnail(entries[index].result)
        except SourceError as error:  # the file changed during the evaluation
            log.warning("the report has no thumbnail of %s", error)
            continue
        byte_limit -= len(repr({index: thumbnail}))
        if byte_limit < 0:
            break
        thumbnails[index] = thumbnail
    return thumbnails


def build_thumbnail(result: SampleResult) -> dict[str, Any]:
    """Return the model's input at its own aspect ratio, with the overlays that the page draws."""
    image = read_lazy_image(result.sample.path, THUMBNAIL_SIDE // (2 * OVERSAMPLING))
    if result.sample.crop:
        image = LazyImage(result.sample.apply_crop(image.get_pixels()))
    pixels = image.resize_to_fit(THUMBNAIL_SIDE)
    thumbnail: dict[str, Any] = {
        "image": encode_data_url(pixels, "jpeg", cv2.IMWRITE_JPEG_QUALITY, THUMBNAIL_QUALITY)
    }
    if result.attention is not None and result.box is not None:
        levels = 255 * result.attention / max(float(result.attention.max()), 1e-30)
        heatmap = cv2.applyColorMap(levels.astype(np.uint8), cv2.COLORMAP_INFERNO)
        thumbnail["attention"] = encode_data_url(np.asarray(heatmap), "png")
        boxes = {"roi": result.roi} | ({"box": result.box} if result.escalated else {})
        for name, box in boxes.items():
            thumbnail[name] = [round(x, 4) for x in normalize_box(box, image.width, image.height)]
    return thumbnail


def encode_data_url(image: Pixels, image_format: str, *parameters: int) -> str:
    encoded = cv2.imencode(f".{image_format}", image, parameters)[1]
    return f"data:image/{image_format};base64,{base64.b64encode(encoded.tobytes()).decode()}"
