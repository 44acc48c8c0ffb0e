"""Decoding of truncated JPEG files."""

from pathlib import Path

import pytest
from PIL import Image, ImageFile

from dualview import SAMPLE_PHOTO, SourceError, read_image
from dualview_testing.image_files import compute_read_error


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_small_truncation_is_accepted_and_large_is_rejected(mode, options):
    Image.open(SAMPLE_PHOTO).convert(mode).save("whole.jpg", **options)
    data, original = Path("whole.jpg").read_bytes(), read_image("whole.jpg")
    for missing in (1, 2, 50):
        Path("a.jpg").write_bytes(data[:-missing])
        assert compute_read_error("a.jpg", original) < 0.5
    for fraction in (0.2, 0.5) if options.get("progressive") else (0.2, 0.5, 0.9):
        Path("a.jpg").write_bytes(data[: int(fraction * len(data))])
        with pytest.raises(SourceError, match="truncated: it lacks"):
            read_image("a.jpg")
    assert not ImageFile.LOAD_TRUNCATED_IMAGES
