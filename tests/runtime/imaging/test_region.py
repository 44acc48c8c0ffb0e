"""Conversion of an attention map to a box."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from dualview.imaging.region import RegionRule, locate_region

ROI = (100, 200, 1100, 700)


def locate_cells(cells):
    attention = np.zeros((10, 10), np.float32)
    for (row, column), value in cells.items():
        attention[row, column] = value
    return locate_region(attention, ROI, RegionRule())


def test_diagonal_cells_are_connected_and_box_grows_by_10_percent():
    assert locate_cells({(n, n): 1 for n in range(2, 6)}) == (280, 290, 720, 510)


def test_component_is_selected_by_sum_not_peak():
    assert locate_cells({(0, 0): 5, (5, 4): 2, (5, 5): 2, (5, 6): 2}) == (485, 412, 815, 537)


def test_tie_is_broken_in_raster_order_and_box_stays_in_roi():
    assert locate_cells({(1, 0): 1, (0, 9): 1}) == (850, 200, 1100, 325)


@pytest.mark.parametrize("value", [0, 1, -1, np.nan, np.inf])
def test_uniform_or_non_finite_map_returns_roi(value):
    assert locate_region(np.full((7, 7), value, np.float32), ROI, RegionRule()) == ROI


@given(arrays(np.float32, (6, 6)), st.integers(1, 5000), st.integers(1, 5000))
def test_box_is_inside_roi_and_at_least_min_side(attention, width, height):
    x0, y0, x1, y1 = locate_region(attention, (3, 5, 3 + width, 5 + height), RegionRule())
    assert 3 <= x0 < x1 <= 3 + width and 5 <= y0 < y1 <= 5 + height
    assert 4 * (x1 - x0) >= width and 4 * (y1 - y0) >= height
