"""Rendering of a result over its frame."""

import cv2
import numpy as np

from dualview.arrays import Box, Pixels
from dualview.imaging.boxes import get_box_size
from dualview.imaging.text_rendering import render_text
from dualview.results import Result, Sighting

BOX_COLOR = (60, 200, 255)  # BGR
UNKNOWN_COLOR = (200, 200, 200)
MIN_SIDE = 320  # smaller frames are upscaled so that the label is legible


def draw_result(result: Result, fps: float = 0.0, max_side: int | None = None) -> Pixels:
    """Return a BGR copy of the frame with the label, object boxes and local-view inset.

    Args:
        result: A result from a stream, which carries its frame.
        fps: The frame rate to display. 0 omits it.
        max_side: The limit on the output's width and height, in pixels.
    """
    image = result.picture
    assert image is not None
    side = max(image.width, image.height)
    scale = min(max(side, MIN_SIDE), max_side or 2**31) / side
    canvas = image.resize_by(scale)
    height, width = canvas.shape[:2]
    font_size = max(14, max(height, width) // 45)
    if result.box and not result.subjects:  # the inset could be mistaken for a tracked object
        x0, _, x1, _ = result.box
        draw_box(canvas, result.box, scale, BOX_COLOR, font_size)
        inset_side = max(1, min(height, width) // 3)
        inset = image.resize_region(result.box, inset_side, inset_side)
        draw_box(inset, (0, 0, inset_side, inset_side), 1, BOX_COLOR, font_size)
        # Use the bottom corner that is further from the box.
        left = 0 if x0 + x1 > image.width else width - inset_side
        paste_tile(canvas, inset, left, height - inset_side)
    for sighting in result.subjects:
        # The title already labels a full-frame sighting.
        if get_box_size(sighting.box) != (image.width, image.height):
            draw_sighting(canvas, sighting, scale, font_size)
    if result.label is not None:
        title = draw_caption(canvas, result.label, result.confidence, (0, 0), font_size)
    else:
        is_empty = result.time is not None and not result.subjects
        title = draw_caption(
            canvas, "nothing known" if is_empty else "unknown", None, (0, 0), font_size
        )
    if fps and result.time is not None:
        paste_tile(canvas, render_text(f"{fps:.0f} fps", font_size * 3 // 4), 0, len(title))
    return canvas


def draw_sighting(canvas: Pixels, sighting: Sighting, scale: float, font_size: int) -> None:
    is_known = sighting.label is not None
    draw_box(canvas, sighting.box, scale, BOX_COLOR if is_known else UNKNOWN_COLOR, font_size)
    caption_size = font_size * 2 // 3
    corner = (
        round(sighting.box[0] * scale),
        max(0, round(sighting.box[1] * scale) - caption_size * 3 // 2),
    )
    confidence = sighting.confidence if is_known else None
    draw_caption(canvas, sighting.label or "unknown", confidence, corner, caption_size)


def draw_box(
    canvas: Pixels, box: Box, scale: float, color: tuple[int, int, int], font_size: int
) -> None:
    x0, y0, x1, y1 = (round(edge * scale) for edge in box)
    cv2.rectangle(canvas, (x0, y0), (x1 - 1, y1 - 1), color, max(2, font_size // 8))


def draw_caption(
    canvas: Pixels, text: str, confidence: float | None, corner: tuple[int, int], size: int
) -> Pixels:
    """Draw a caption at `corner`, shifted left if needed to fit, and return its pixels."""
    tile = render_text(text, size)
    if confidence is not None:  # rendered separately, so that the label's tile stays cached
        tile = np.hstack([tile, render_text(f"{confidence:.0%}", size)])
    paste_tile(canvas, tile, max(0, min(corner[0], canvas.shape[1] - tile.shape[1])), corner[1])
    return tile


def paste_tile(canvas: Pixels, tile: Pixels, left: int, top: int) -> None:
    destination = canvas[top : top + tile.shape[0], left : left + tile.shape[1]]
    destination[:] = tile[: destination.shape[0], : destination.shape[1]]
