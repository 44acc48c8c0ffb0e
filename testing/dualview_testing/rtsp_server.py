"""A minimal RTSP server on loopback, which plays encoded H.264 frames on a fixed schedule.

Unlike a relay with one publisher for each camera, it serves 100 cameras in a fraction of a core.
"""

import math
import re
import struct
import threading
import time
from collections.abc import Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from socketserver import StreamRequestHandler, ThreadingTCPServer

import av

MAX_PAYLOAD_BYTES = 1400
RTP_CLOCK_RATE = 90_000
SESSION_DESCRIPTION = (
    "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\n"
    "a=rtpmap:96 H264/90000\r\na=fmtp:96 packetization-mode=1\r\na=control:video\r\n"
)


@dataclass(frozen=True)
class Playback:
    """Annex B `frames`, of which the first is due at the Unix time `start_time`."""

    frames: Sequence[bytes]
    frame_rate: float
    keyframe_interval: int  # frames
    start_time: float


def encode_h264(images, frame_rate, keyframe_interval, **options):
    """Return one Annex B frame for each RGB image, with keyframes at a fixed interval."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.time_base = 1 / Fraction(frame_rate)
    encoder.framerate = Fraction(frame_rate)
    encoder.pix_fmt = "yuv420p"
    encoder.thread_count = 1
    settings = {"preset": "superfast", "crf": "26", "bf": "0", "sc_threshold": "0"}
    encoder.options = settings | {"g": str(keyframe_interval)} | options
    packets = []
    for index, image in enumerate(images):
        if not index:
            encoder.height, encoder.width = image.shape[:2]
        frame = av.VideoFrame.from_ndarray(image, "rgb24")
        frame.pts = index
        packets += encoder.encode(frame)
    return [bytes(packet) for packet in packets + encoder.encode(None)]


def split_into_payloads(frame):
    """Yield the RTP payloads of an Annex B frame, as in RFC 6184."""
    for unit in frame.split(b"\0\0\1")[1:]:
        header, body = unit[0], unit[1:].rstrip(b"\0")
        if len(body) <= MAX_PAYLOAD_BYTES:
            yield bytes([header]) + body
            continue
        for start in range(0, len(body), MAX_PAYLOAD_BYTES):
            end = start + MAX_PAYLOAD_BYTES
            flags = 0x80 * (start == 0) | 0x40 * (end >= len(body))
            yield bytes([header & 0xE0 | 28, flags | header & 0x1F]) + body[start:end]  # FU-A


class RtspHandler(StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # the client disconnected
            while request := "".join(
                iter(lambda: self.rfile.readline().decode().strip("\r\n") + "\n", "\n")
            ):
                method, url = request.split()[:2]
                body = SESSION_DESCRIPTION if method == "DESCRIBE" else ""
                sequence_number = re.search(r"CSeq: (\d+)", request)[1]
                self.wfile.write(
                    f"RTSP/1.0 200 OK\r\nCSeq: {sequence_number}\r\nSession: 1;timeout=86400\r\n"
                    "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
                    f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
                )
                if method == "PLAY":
                    self.send_frames(self.server.playbacks[url.split("/")[3]])
                    return

    def send_frames(self, playback):
        """Send each frame when it is due, starting at the next keyframe."""
        elapsed_count = max(0, time.time() - playback.start_time) * playback.frame_rate
        interval = playback.keyframe_interval
        sequence_number = 0
        for index in range(math.ceil(elapsed_count / interval) * interval, len(playback.frames)):
            seconds = index / playback.frame_rate
            payloads = list(split_into_payloads(playback.frames[index]))
            parts = []
            for count, payload in enumerate(payloads, 1):
                sequence_number = (sequence_number + 1) % 2**16
                marker_and_type = 0x80 * (count == len(payloads)) | 96
                header = 0x80, marker_and_type, sequence_number, round(seconds * RTP_CLOCK_RATE), 1
                parts += struct.pack("!cxHBBHII", b"$", 12 + len(payload), *header), payload
            time.sleep(max(0, playback.start_time + seconds - time.time()))
            self.wfile.write(b"".join(parts))


class RtspServer(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256


@contextmanager
def start_rtsp_server(playbacks, port=0):
    """Serve each `Playback` at rtsp://127.0.0.1:PORT/NAME, and yield the port."""
    with RtspServer(("127.0.0.1", port), RtspHandler) as server:
        server.playbacks = playbacks
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
