"""The schedule by which stills and their references are decoded."""

from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dualview.batch import locating
from dualview.batch.records import FileRequest
from dualview.imaging.lazy_image import LazyImage
from dualview.streaming.sources import SourceOptions


def read_tasks(tasks):
    """Read tasks of (index, reference indices), check the results, and return the decoded names."""
    decoded_names = []

    def read_stills(paths, _):
        for path in paths:
            decoded_names.append(path.name)
            yield SimpleNamespace(lazy_image=LazyImage(np.full((1, 1, 3), int(path.name))))

    locator = locating.StillLocator(Path(), SourceOptions())
    with patch.multiple(locating, read_stills=read_stills, create_thumbnail=lambda image: image):
        for task in tasks:
            requests = [
                FileRequest(
                    f"{n:02}", False, True, tuple(f"{r:02}" for r in others if r != n), None
                )
                for n, others in task
            ]
            for request, image in locator.read_images(requests):
                assert image.get_pixels().max() == int(request.name)
                assert len(locator.images) <= locating.MAX_RETAINED_IMAGE_COUNT
                for name in request.reference_names and (request.name, *request.reference_names):
                    assert locator.thumbnails[name].get_pixels().max() == int(name)
    return decoded_names


def test_each_still_is_decoded_once_across_tasks():
    requests = [(n, range(max(0, n - 8), min(60, n + 9))) for n in range(60)]
    assert sorted(read_tasks([requests[:25], requests[25:]])) == [f"{n:02}" for n in range(60)]


@settings(max_examples=50)
@given(st.lists(st.dictionaries(st.integers(0, 30), st.sets(st.integers(0, 30))), max_size=3))
def test_any_references_give_the_right_images(tasks):
    read_tasks([task.items() for task in tasks])
