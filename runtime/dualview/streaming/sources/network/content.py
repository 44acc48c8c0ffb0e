"""Format detection from the first bytes of an HTTP body, because Content-Type is unreliable."""

import re
from collections.abc import Iterator
from itertools import chain

IMAGE_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|II[*+]\0|MM\0[*+]|BM|P[1-6]\s"
    rb"|....ftyp(avif|avis|heic|heix|mif1)",
    re.DOTALL,
)
PLAYLIST_SIGNATURE = re.compile(rb"(\xef\xbb\xbf)?\s*#EXTM3U")
JPEG_BOUNDARY = b"\xff\xd9\xff\xd8"  # an end-of-image marker, then start-of-image
MAX_JPEG_BOUNDARIES = 3  # a phone appends previews and gain maps to a photograph
MAX_IMAGE_BYTES = 2**29
MATROSKA_SEGMENT = re.compile(rb"\x1a\x45\xdf\xa3.*?\x18\x53\x80\x67(..)", re.DOTALL)


class ContentSniffer:
    """Buffers the start of a response body, so that it can be inspected and then read in full."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.unread_chunks = chunks
        self.head = bytearray()

    def peek(self, size: int) -> bytes:
        while len(self.head) < size and (chunk := next(self.unread_chunks, b"")):
            self.head += chunk
        return bytes(self.head[:size])

    def iter_chunks(self) -> Iterator[bytes]:
        """Return the whole body, including the buffered part."""
        return chain([bytes(self.head)], self.unread_chunks)

    def is_playlist(self) -> bool:
        return bool(PLAYLIST_SIGNATURE.match(self.peek(16)))

    def read_image(self) -> bytes | None:
        """Return the whole body if it is one image, and None for Motion JPEG or other formats.

        Raises:
            OSError: The image is larger than `MAX_IMAGE_BYTES`.
        """
        if not IMAGE_SIGNATURE.match(self.peek(16)):
            return None
        boundary_count = self.head.count(JPEG_BOUNDARY)
        while boundary_count <= MAX_JPEG_BOUNDARIES:
            if not (chunk := next(self.unread_chunks, b"")):
                return bytes(self.head)
            search_start = len(self.head) - len(JPEG_BOUNDARY) + 1
            self.head += chunk
            boundary_count += self.head.count(JPEG_BOUNDARY, search_start)
            if len(self.head) > MAX_IMAGE_BYTES:
                raise OSError(f"the image is over the limit of {MAX_IMAGE_BYTES:,} bytes")
        return None

    def is_complete_video(self) -> bool:
        """Return whether the body is an unfragmented MP4, or Matroska with a known segment size."""
        if self.peek(8)[4:] == b"ftyp":
            head = self.peek(4096)
            return b"mvex" not in head and b"moof" not in head
        segment = MATROSKA_SEGMENT.match(self.peek(128))
        return bool(segment and segment[1] != b"\x01\xff" and segment[1][0] != 0xFF)
