"""Reading of an HLS stream as one sequence of bytes.

FFmpeg's HLS demuxer is not used, because it does not verify the certificates of segment servers.
"""

import threading
import time
from collections.abc import Iterator

from cryptography.hazmat.primitives import padding
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from dualview.streaming.sources.network.hls_playlist import HlsSegment, parse_playlist
from dualview.streaming.sources.network.http_client import (
    HttpClient,
    iter_chunks,
    join_chunks,
    validate_scheme,
)

MAX_PLAYLIST_BYTES = 2**24
MAX_SEGMENT_BYTES = 2**28
AES_KEY_BYTES = 16
GRACE_SEGMENT_COUNT = 2  # target durations that are added to the timeout of a live playlist
MAX_BACKLOG_SEGMENT_COUNT = 3  # a live reader skips older segments


class HlsReader:
    """Fetches and decrypts the segments of the variant with the highest bit rate.

    Args:
        client: The source's HTTP client.
        url: The playlist's URL, after redirects.
        playlist_chunks: The playlist's body.
        stop_event: When set, ends the wait for a new segment.

    Raises:
        OSError: A playlist is too large or cannot be fetched.
        ValueError: A playlist is malformed or unsupported.
    """

    def __init__(
        self,
        client: HttpClient,
        url: str,
        playlist_chunks: Iterator[bytes],
        stop_event: threading.Event,
    ) -> None:
        self.client = client
        self.stop_event = stop_event
        self.playlist = parse_playlist(join_chunks(playlist_chunks, MAX_PLAYLIST_BYTES), url)
        if self.playlist.variants:  # the highest bit rate has the most detail for the local view
            _, variant_url = max(self.playlist.variants)
            self.load_playlist(variant_url)
        self.is_live = not self.playlist.is_complete

    @property
    def timeout_seconds(self) -> float:
        """The maximum time to wait for a new segment of a live playlist."""
        grace_seconds = GRACE_SEGMENT_COUNT * self.playlist.target_duration_seconds
        return self.client.timeout_seconds + grace_seconds

    def load_playlist(self, url: str) -> None:
        validate_scheme(self.playlist.url, url)
        with self.client.fetch_response(url) as response:
            data = join_chunks(iter_chunks(response), MAX_PLAYLIST_BYTES)
            self.playlist = parse_playlist(data, response.url)

    def iter_chunks(self) -> Iterator[bytes]:
        """Yield each segment's data, preceded by its initialisation section when that changes."""
        init_section = None
        for segment in self.poll_segments() if self.is_live else self.playlist.segments.values():
            if segment.init_section and segment.init_section != init_section:
                init_section = segment.init_section
                yield self.fetch_segment(init_section)
            yield self.fetch_segment(segment)

    def poll_segments(self) -> Iterator[HlsSegment]:
        """Yield the segments of a live playlist as they are published, starting at the newest.

        Raises:
            OSError: The server restarted the stream, or published nothing for `timeout_seconds`.
        """
        last_sequence = max(self.playlist.segments, default=0) - 1
        deadline = time.monotonic() + self.timeout_seconds
        while True:
            backlog = [sequence for sequence in self.playlist.segments if sequence > last_sequence]
            if backlog:
                last_sequence = backlog[-MAX_BACKLOG_SEGMENT_COUNT:][0]
                yield self.playlist.segments[last_sequence]
                deadline = time.monotonic() + self.timeout_seconds
                continue
            if self.playlist.is_complete:
                return
            self.load_playlist(self.playlist.url)
            newest_sequence = max(self.playlist.segments, default=last_sequence)
            if newest_sequence < last_sequence - len(self.playlist.segments):
                raise OSError(
                    f"HLS media sequence decreased from {last_sequence} to {newest_sequence}"
                )
            if newest_sequence > last_sequence:
                continue
            if time.monotonic() > deadline:
                raise OSError(f"no new segment for {self.timeout_seconds:g} s")
            if self.stop_event.wait(min(1, self.playlist.target_duration_seconds / 4)):
                return

    def fetch_segment(self, segment: HlsSegment) -> bytes:
        # Buffered in full, because a server may disconnect a client that reads in real time.
        chunks = self.client.fetch_chunks(self.playlist.url, segment.url, segment.byte_range)
        data = join_chunks(chunks, MAX_SEGMENT_BYTES)
        if not segment.key_url:
            return data
        key_chunks = self.client.fetch_chunks(self.playlist.url, segment.key_url)
        return decrypt_segment(data, join_chunks(key_chunks, AES_KEY_BYTES), segment.iv)


def decrypt_segment(data: bytes, key: bytes, iv: bytes) -> bytes:
    """Decrypt AES-128-CBC data and remove its PKCS #7 padding.

    Raises:
        ValueError: The key is wrong, or `data` is corrupt.
    """
    try:
        decryptor = Cipher(algorithms.AES128(key), modes.CBC(iv)).decryptor()
        unpadder = padding.PKCS7(algorithms.AES128.block_size).unpadder()
        return unpadder.update(decryptor.update(data) + decryptor.finalize()) + unpadder.finalize()
    except ValueError:
        raise ValueError(
            f"cannot decrypt an HLS segment of {len(data):,} bytes with a key of {len(key)} bytes: "
            "the key is wrong or the segment is damaged"
        ) from None
