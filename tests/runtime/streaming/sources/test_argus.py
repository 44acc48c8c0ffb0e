"""Routing of a Jetson's cameras, on a fake sysfs, device tree and V4L2 driver."""

import errno
import fcntl
import os
import struct
import subprocess
from pathlib import Path

import pytest

from dualview import SourceError
from dualview.streaming.sources import (
    SourceOptions,
    argus,
    camera,
    gstreamer,
    open_frames,
    v4l2,
)
from dualview_testing.support import ROOT, require_programs

CAMERAS = {
    "video0": ("USB Camera", "MJPG YUYV"),
    "video1": ("vi-output, tc358743 2-000f", "UYVY AR24"),
    "video2": ("vi-output, imx219 10-0010", "RG10"),
    "video3": ("vi-output, ar0234 9-0018", "BA10 BA12"),
    "video4": ("vi-output, ap1302 11-003c", "BA10 UYVY"),
}


@pytest.fixture(autouse=True)
def fake_jetson(monkeypatch, tmp_path):
    def enumerate_format(file, request, descriptor):
        assert request == v4l2.VIDIOC_ENUM_FMT
        formats = os.pread(file.fileno(), 99, 0).split()
        index, buffer_type = struct.unpack_from("II", descriptor)
        if index >= len(formats) or buffer_type != 1:
            raise OSError(errno.EINVAL, "Invalid argument")
        return descriptor[:44] + formats[index] + descriptor[48:]

    for node, (card_name, formats) in CAMERAS.items():
        write_file(f"sys/{node}/name", card_name)
        write_file(f"dev/{node}", formats)
    monkeypatch.setattr(fcntl, "ioctl", enumerate_format)
    monkeypatch.setattr(v4l2, "V4L2_DEVICES", tmp_path / "sys")
    monkeypatch.setattr(argus, "DEVICE_DIRECTORY", tmp_path / "dev")
    monkeypatch.setattr(argus, "I2C_DEVICES", tmp_path / "i2c")
    monkeypatch.setattr(argus, "CAMERA_MODULES", tmp_path / "modules")
    monkeypatch.setattr(argus, "is_jetson", lambda: True)


def write_file(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def list_sensor_ids():
    return [argus.find_sensor_id(node) for node in CAMERAS]


def test_only_bayer_sensors_have_ids():
    assert list_sensor_ids() == [None, None, 0, 1, None]


@pytest.mark.parametrize("key", ["devname", "sysfs-device-tree"])
def test_sensor_ids_follow_device_tree_order(key, tmp_path):
    for index, name in {2: "ar0234 9-0018", 10: "imx219 10-0010"}.items():
        tree_node = tmp_path / f"tree/sensor{index}"
        device = tmp_path / "i2c" / name.split()[1]
        device.mkdir(parents=True)
        (device / "of_node").symlink_to(tree_node)
        value = name if key == "devname" else tree_node
        write_file(f"modules/module{index}/drivernode0/{key}", f"{value}\0")
    assert list_sensor_ids() == [None, None, 1, 0, None]


def request_frame(monkeypatch, source, **options):
    """Return the pipeline or the device path that `source` opens."""

    def fail_with_target(source, target, *_):
        raise SourceError(source.name, target)

    monkeypatch.setattr(camera, "open_capture", fail_with_target)
    monkeypatch.setattr(camera, "read_pipeline", fail_with_target)
    monkeypatch.setattr(gstreamer, "read_pipeline", fail_with_target)
    with pytest.raises(SourceError) as caught:
        next(open_frames(source, SourceOptions(**options)))
    return caught.value.reason


def test_bayer_sensor_uses_argus_and_hdmi_input_uses_v4l2(monkeypatch):
    pipeline = request_frame(monkeypatch, 3, resolution=(1280, 720))
    assert pipeline.startswith("nvarguscamerasrc sensor-id=1 ")
    assert "width=1280,height=720" in pipeline
    assert request_frame(monkeypatch, 1) == "/dev/video1"


@pytest.mark.parametrize(("fps", "expected"), [(None, 30), (0.5, 5), (7.5, 8), (60, 60)])
def test_argus_pipeline_requests_supported_frame_rate(monkeypatch, fps, expected):
    assert f"framerate={expected}/1 " in request_frame(monkeypatch, "csi://0", fps=fps)


def test_ioctl_constants_match_kernel_header():
    require_programs("g++")
    source = f"""
        #include <cstddef>
        #include <linux/videodev2.h>
        static_assert(VIDIOC_ENUM_FMT == {v4l2.VIDIOC_ENUM_FMT});
        static_assert(V4L2_BUF_TYPE_VIDEO_CAPTURE == {v4l2.BUF_TYPE_VIDEO_CAPTURE});
        static_assert(sizeof(v4l2_fmtdesc) == {v4l2.FORMAT_DESCRIPTOR.size});
        static_assert(offsetof(v4l2_fmtdesc, pixelformat) == 44);
    """
    command = ["g++", "-std=c++17", "-fsyntax-only", "-xc++", "-"]
    compiled = subprocess.run(command, input=source, capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stderr


def test_service_links_argus_socket_without_bind_mounting_it():
    require_programs("systemd-analyze")
    unit = (ROOT / "samples/dualview.service").read_text()
    settings = dict(line.split("=", 1) for line in unit.splitlines() if "=" in line)
    directory, mount_point = settings["BindReadOnlyPaths"].split(":")
    assert directory == "/tmp" and "BindPaths" not in settings
    assert settings["ExecStartPre"].split()[-2:] == [
        f"{mount_point}/argus_socket",
        "/tmp/argus_socket",
    ]
    Path("a.service").write_text(unit.replace("/opt/dualview/.venv/bin/dv-serve", "/bin/true"))
    check = subprocess.run(["systemd-analyze", "verify", "./a.service"], capture_output=True)
    assert check.returncode == 0 and b"a.service" not in check.stderr
