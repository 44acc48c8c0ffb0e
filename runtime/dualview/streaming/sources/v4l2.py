"""Enumerates V4L2 device nodes and their pixel formats."""

import os
import struct
from contextlib import suppress
from itertools import count
from pathlib import Path

V4L2_DEVICES = Path("/sys/class/video4linux")
# struct v4l2_fmtdesc: index, type, flags, description, pixelformat, mbus_code and reserved
FORMAT_DESCRIPTOR = struct.Struct("=III32s4s16x")
VIDIOC_ENUM_FMT = 0xC0405602  # _IOWR('V', 2, struct v4l2_fmtdesc)
BUF_TYPE_VIDEO_CAPTURE = 1
# The FourCCs of linux/videodev2.h, in the orders BGGR, GBRG, GRBG and RGGB.
BAYER_FORMATS = frozenset(
    {
        *("BA81", "GBRG", "GRBG", "RGGB"),  # 8 bits
        *("BG10", "GB10", "BA10", "RG10"),
        *("BG12", "GB12", "BA12", "RG12"),
        *("BG14", "GB14", "GR14", "RG14"),
        *("BYR2", "GB16", "GR16", "RG16"),
        *("pBAA", "pGAA", "pgAA", "pRAA"),  # packed: 10, 12 and 14 bits
        *("pBCC", "pGCC", "pgCC", "pRCC"),
        *("pBEE", "pGEE", "pgEE", "pREE"),
        *("aBA8", "aGA8", "agA8", "aRA8"),  # 10 bits, compressed by A-law and by DPCM
        *("bBA8", "bGA8", "BD10", "bRA8"),
    }
)
DEMOSAICED_FORMATS = frozenset({"UYVY", "YUYV", "NV12", "YU12", "MJPG", "RGB3", "BGR3"})


def list_cameras() -> dict[str, str]:
    """Map each node's name, such as video0, to the name that its driver reports."""
    nodes = sorted(V4L2_DEVICES.glob("video*/name"), key=lambda p: (len(str(p)), p))
    return {path.parent.name: path.read_text().strip() for path in nodes}


def list_pixel_formats(device: Path) -> set[str]:
    """Return the FourCCs of the capture formats, or an empty set if `device` cannot be opened."""
    import fcntl  # absent on Windows

    formats = set()
    # The driver ends the enumeration with EINVAL.
    with suppress(OSError), open(os.open(device, os.O_RDWR | os.O_NONBLOCK), "rb", 0) as file:
        for index in count():
            request = FORMAT_DESCRIPTOR.pack(index, BUF_TYPE_VIDEO_CAPTURE, 0, b"", b"")
            *_, fourcc = FORMAT_DESCRIPTOR.unpack(fcntl.ioctl(file, VIDIOC_ENUM_FMT, request))
            formats.add(fourcc.decode("latin-1"))
    return formats


def needs_demosaicing(device: Path) -> bool:
    """Return whether `device` outputs raw Bayer formats and no YUV, RGB or JPEG format."""
    formats = list_pixel_formats(device)
    return bool(formats & BAYER_FORMATS) and not formats & DEMOSAICED_FORMATS
