"""`dv-run --roi`."""

import cv2
import numpy as np
import pytest

from dualview_testing import tiny
from dualview_testing.support import parse_json_lines, run_dv_run, write_video


@pytest.mark.parametrize("roi", ["128,0,256,96", "0.5, 0, 1, 1", "a.png=[128 0 999 999]"])
def test_an_roi_limits_the_view(roi):
    cv2.imwrite("a.png", np.hstack([tiny.draw_shape("red", 0), tiny.draw_shape("blue", 0)]))
    (line,) = parse_json_lines(run_dv_run("a.png", "--roi", roi, "--json", "--threshold", 1).stdout)
    assert line["label"] == "blue" and line["box"][0] >= 128


def test_an_invalid_roi_is_reported():
    write_video("a.mp4", ["red"] * 3)
    outside = run_dv_run("a.mp4", "--roi", "200,0,300,50")
    assert outside.exit_code == 1 and outside.stderr.count("outside the 128 x 96 frame") == 1
    assert run_dv_run("a.mp4", "--roi", "1,2,3").exit_code == 2
    assert "no source has that name" in run_dv_run("a.mp4", "--roi", "door=0,0,9,9").stderr
