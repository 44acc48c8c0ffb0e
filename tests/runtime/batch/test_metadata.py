"""Capture times from EXIF."""

import pytest

from dualview.batch.metadata import read_metadata
from dualview_testing.traps import BACKGROUND, write_still

TIME = "2026:05:04 06:10:00"


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"DateTimeOriginal": TIME}, "2026-05-04T06:10:00"),
        (
            {"DateTimeOriginal": TIME, "SubsecTimeOriginal": "25", "OffsetTimeOriginal": "-07:00"},
            "2026-05-04T06:10:00.250000-07:00",
        ),
        ({"DateTimeOriginal": TIME, "OffsetTimeOriginal": "+99:00"}, "2026-05-04T06:10:00"),
        ({"DateTimeOriginal": " ", "DateTimeDigitized": TIME}, "2026-05-04T06:10:00"),
        ({"DateTimeOriginal": "0000:00:00 00:00:00"}, None),
        ({}, None),
    ],
)
def test_exif_capture_time(tags, expected):
    write_still("a.jpg", BACKGROUND, **tags)
    assert read_metadata("a.jpg", is_clip=False).capture_time == expected
