"""RTSP, RTMP, UDP and TCP sources, read with FFmpeg's own protocol implementations."""

from collections.abc import Iterator
from urllib.parse import urlsplit

import av

from dualview.decoding.container import LENIENT_METADATA
from dualview.streaming.sources.network.receiver import FAST_PROBE_OPTIONS, Receiver, detect_timeout
from dualview.streaming.sources.source_frame import DecodedFrame
from dualview.system import tls

# UDP loses packets, so it is only a fallback. Its receive buffer must hold a key frame.
RTSP_OPTIONS = {"rtsp_flags": "prefer_tcp", "buffer_size": str(2**22)}
RTSPS_PORT = 322
# By URL scheme. Prevents server content, such as a playlist, from opening other resources.
ALLOWED_PROTOCOLS = {
    "rtsp": "rtsp,rtsps,rtp,udp,tcp,tls",
    "rtsps": "rtsps,rtp,tcp,tls",
    "rtmp": "rtmp,tcp",
    "udp": "udp",
    "tcp": "tcp",
}


class FfmpegReceiver(Receiver):
    """Reads a live stream that FFmpeg opens by its URL."""

    def receive_frames(self) -> Iterator[DecodedFrame]:
        timeout_seconds = self.options.timeout
        container_options = self.build_container_options()
        with detect_timeout(timeout_seconds):
            container = av.open(
                self.source.location,
                container_options=container_options,
                timeout=timeout_seconds,
                **LENIENT_METADATA,
            )
        with container:
            yield from self.decode_live_stream(container, timeout_seconds)

    def build_container_options(self) -> dict[str, str]:
        """Return FFmpeg's options. For rtsps, this connects to verify the server's certificate."""
        scheme = self.url.scheme
        options = {"protocol_whitelist": ALLOWED_PROTOCOLS[scheme], **FAST_PROBE_OPTIONS}
        if scheme.startswith("rtsp"):
            options |= RTSP_OPTIONS | tls.build_ffmpeg_options()
        server = urlsplit(self.url.strip_userinfo())
        if scheme == "udp" and server.hostname in ("127.0.0.1", "localhost"):
            options["localaddr"] = "127.0.0.1"  # by default, FFmpeg binds every interface
        if scheme == "rtsps":
            options["verifyhost"] = tls.get_verified_name(
                server.hostname or "", server.port or RTSPS_PORT, self.options.timeout
            )
        return options
