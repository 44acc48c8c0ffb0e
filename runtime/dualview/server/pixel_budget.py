"""Limits the memory of the images that concurrent requests decode."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from dualview.imaging.images import MAX_PIXELS, open_image


class PixelBudget:
    """A weighted semaphore over `capacity` pixels. Small reservations cannot starve a large one."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.reserved_count = 0
        self.condition = threading.Condition()  # protects `reserved_count`
        self.admission_lock = threading.Lock()  # held by the next thread to be admitted

    @contextmanager
    def reserve_pixels(self, pixel_count: int) -> Iterator[None]:
        """Block until `pixel_count`, which must not exceed `capacity`, is free. Not reentrant."""
        with self.admission_lock, self.condition:
            self.condition.wait_for(lambda: self.reserved_count + pixel_count <= self.capacity)
            self.reserved_count += pixel_count
        try:
            yield
        finally:
            with self.condition:
                self.reserved_count -= pixel_count
                self.condition.notify()


def read_pixel_count(file_content: bytes) -> int:
    """Return an upper bound on the decoded pixels of an image file, from its header."""
    try:
        width, height = open_image(io.BytesIO(file_content)).size
    except Exception:  # a floating-point TIFF, or an invalid file that `decode_image` reports
        return MAX_PIXELS
    return min(width * height, MAX_PIXELS)
