"""Validation of input arrays."""

import numpy as np
import pytest
import torch

import dualview
from dualview.imaging.frames import describe_frame
from dualview_testing import tiny


@pytest.mark.parametrize(
    "layout",
    [{"height": 50}, {"height": 39}, {"height": 0}, {"chroma_row": 48}, {"chroma_row": -2}],
)
def test_invalid_nv12_layout_is_rejected(layout):
    with pytest.raises(dualview.FrameError, match="chroma_row="):
        describe_frame(np.zeros((60, 64), np.uint8), dualview.Nv12(**layout))


def test_unknown_color_matrix_is_rejected():
    with pytest.raises(dualview.FrameError, match="bt601, bt709"):
        dualview.Nv12("bt2020")


def test_host_dlpack_arrays_are_accepted(classifier):
    frames = torch.from_numpy(np.stack([tiny.draw_shape(label, 0) for label in tiny.COLORS]))
    assert [result.label for result in classifier.predict(frames)] == list(tiny.COLORS)
