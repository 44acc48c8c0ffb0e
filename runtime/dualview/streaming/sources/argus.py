"""Maps a Jetson's V4L2 nodes to the sensor IDs of Argus, which demosaics Bayer sensors."""

import math
import os
import re
from pathlib import Path

from dualview.streaming.sources.v4l2 import list_cameras, needs_demosaicing
from dualview.system.hardware import is_jetson

DEVICE_DIRECTORY = Path("/dev")
I2C_DEVICES = Path("/sys/bus/i2c/devices")
CAMERA_MODULES = Path("/proc/device-tree/tegra-camera-platform/modules")
SENSOR_PROPERTIES = ("devname", "sysfs-device-tree", "proc-device-tree")


def find_sensor_id(node: str) -> int | None:
    """Return the sensor ID of a node such as video0, or None if V4L2 reads it directly.

    YUV cameras and HDMI inputs are `vi-output` nodes too, but Argus supports only Bayer sensors.
    """
    cameras = list_cameras() if is_jetson() else {}
    inputs = [name for name, card_name in cameras.items() if card_name.startswith("vi-output")]
    if node not in inputs:
        return None
    sensors = [name for name in inputs if needs_demosaicing(DEVICE_DIRECTORY / name)]
    # Nodes are numbered in driver load order, but Argus uses device tree order.
    sensors.sort(key=lambda name: find_module_index(cameras[name]))
    return sensors.index(node) if node in sensors else None


def find_module_index(card_name: str) -> float:
    """Return the device tree's module number for a V4L2 card name.

    A card name has the form `vi-output, imx219 9-0010`.
    Return infinity if no module lists that sensor.
    """
    device_name = card_name.partition(",")[2].strip()
    tree_node = os.path.realpath(I2C_DEVICES / device_name.rpartition(" ")[2] / "of_node")
    for name in SENSOR_PROPERTIES:
        for path in CAMERA_MODULES.glob(f"module[0-9]*/drivernode*/{name}"):
            value = os.fsdecode(path.read_bytes()).partition("\0")[0]
            if value == device_name or os.path.realpath(value) == tree_node:
                return int(re.sub(r"\D", "", path.parents[1].name))
    return math.inf
