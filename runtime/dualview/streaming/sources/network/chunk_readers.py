"""File objects that let FFmpeg read an HTTP body."""

import io
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import IO

from dualview.streaming.sources.network.http_client import CHUNK_BYTES, HttpClient

MAX_SKIP_BYTES = 2**20  # discarding this much data is faster than a new request


class ChunkReader:
    """A non-seekable file object over an iterator of chunks.

    A read error is reported as end of file and stored for `raise_if_failed`, because PyAV prints
    exceptions from its read callback.
    """

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.chunks = chunks
        self.buffer = io.BytesIO()
        self.error: Exception | None = None

    def read(self, size: int) -> bytes:
        try:
            return b"" if self.error else self.read_or_raise(size)
        except (OSError, ValueError) as error:
            self.error = error
            return b""

    def read_or_raise(self, size: int) -> bytes:
        """Return at most `size` bytes, and wait for at most one non-empty chunk."""
        if data := self.buffer.read(size):
            return data
        self.buffer = io.BytesIO(next(filter(None, self.chunks), b""))
        return self.buffer.read(size)

    def raise_if_failed(self) -> None:
        if self.error:
            raise self.error


class SeekableChunkReader(ChunkReader, ABC):
    """A seekable reader for a complete file. An MP4's index is often at the end of the file."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        super().__init__(chunks)
        self.position = 0
        self.stream_offset = 0  # the file offset of the next byte from `buffer` or `chunks`

    @abstractmethod
    def get_size(self) -> int:
        """Return the file's size in bytes."""

    @abstractmethod
    def close(self) -> None: ...

    def tell(self) -> int:
        return self.position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            offset += self.get_size()
        elif whence == os.SEEK_CUR:
            offset += self.position
        self.position = max(0, offset)
        return self.position


class RangeReader(SeekableChunkReader):
    """Seeks with HTTP range requests."""

    def __init__(self, chunks: Iterator[bytes], length: int, client: HttpClient, url: str) -> None:
        super().__init__(chunks)
        self.length = length
        self.client = client
        self.url = url

    def get_size(self) -> int:
        return self.length

    def close(self) -> None:
        self.chunks = iter(())  # releasing the generator closes its response

    def read_or_raise(self, size: int) -> bytes:
        if self.position >= self.length:
            return b""
        if not 0 <= self.position - self.stream_offset <= MAX_SKIP_BYTES:
            self.chunks = self.client.fetch_chunks(self.url, self.url, f"{self.position}-")
            self.buffer = io.BytesIO()
            self.stream_offset = self.position
        while self.stream_offset < self.position:
            if not (skipped := super().read_or_raise(self.position - self.stream_offset)):
                return b""
            self.stream_offset += len(skipped)
        data = super().read_or_raise(size)
        self.position = self.stream_offset = self.stream_offset + len(data)
        return data


class SpooledReader(SeekableChunkReader):
    """Seeks in a temporary copy of the body, for servers that do not support range requests."""

    def __init__(self, chunks: Iterator[bytes], length: int | None) -> None:
        super().__init__(chunks)
        self.length = length
        self.spool: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115

    def get_size(self) -> int:
        if self.length is None:
            self.position = 2**62  # a read beyond the end downloads the whole body
            self.read(1)
            self.length = self.stream_offset
        return self.length

    def close(self) -> None:
        self.spool.close()

    def read_or_raise(self, size: int) -> bytes:
        self.spool.seek(self.stream_offset)
        while self.stream_offset <= self.position and (chunk := super().read_or_raise(CHUNK_BYTES)):
            self.stream_offset += self.spool.write(chunk)
        self.spool.seek(min(self.position, self.stream_offset))
        data = self.spool.read(size)
        self.position += len(data)
        return data
