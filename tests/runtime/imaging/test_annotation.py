"""Drawing of results and text on a frame."""

import numpy as np
import pytest

from dualview import Candidate, Result
from dualview.imaging.lazy_image import LazyImage
from dualview.imaging.overlay import BOX_COLOR, draw_result
from dualview.imaging.text_rendering import render_text
from dualview_testing.support import (
    require_programs,
)


def test_overlay_shows_box_and_magnified_crop():
    image = np.full((600, 900, 3), 128, np.uint8)
    image[200:300, 100:200] = (0, 0, 255)
    top = Candidate("wren", 0, 0.5)
    annotated = draw_result(
        Result(*top, (top,), 2, (100, 200, 200, 300), 1, picture=LazyImage(image))
    )
    assert (
        tuple(annotated[250, 100]) == BOX_COLOR
        and (annotated[410:590, 710:890] == (0, 0, 255)).all()
    )
    assert annotated[:30, :60].max() == 255 and tuple(image[250, 100]) == (0, 0, 255)


@pytest.mark.parametrize("pair", ["雀鷹", "ЖЩ", "بغ", "कम", "éñ"])
def test_characters_of_any_script_have_distinct_glyphs(pair):
    require_programs("fc-list")
    first, second = (render_text(letter, 24) for letter in pair)
    assert not np.array_equal(first, second)  # missing glyphs would render identically
