"""Kernel launchers. No launch allocates or synchronises, so all can be captured in a graph."""

import math
from ctypes import c_float, c_int, c_longlong, c_void_p
from dataclasses import dataclass
from typing import Any

from cuda.bindings import driver

from dualview_plugins.compiler import KERNELS, CubinCache, get_cubin
from dualview_plugins.device import Device, DeviceArray
from dualview_plugins.errors import call_cuda
from dualview_plugins.layout import BLOCK, TILE, CropFields

SIGNATURES = {
    "resample": (c_void_p, c_longlong, c_void_p, c_void_p, c_int, *[c_float] * 7, c_void_p),
    "locate": (c_void_p, c_int, c_int, c_void_p, c_int, c_int, c_int, c_void_p),
    "rank_classes": (
        c_void_p,
        c_int,
        c_void_p,
        c_int,
        c_float,
        c_void_p,
        c_int,
        c_void_p,
        c_void_p,
        c_void_p,
    ),
}


@dataclass(frozen=True)
class CropTensors:
    """The crop's inputs and outputs, in the plugin's order."""

    maps: DeviceArray  # M, G, G float32
    arena: DeviceArray  # frames' bytes, declared int32
    rows: DeviceArray  # N, len(ROW_FIELDS) int32
    pixels: DeviceArray  # N, 3, S, S float32
    boxes: DeviceArray  # N, 4 int32


class Kernels:
    """The loaded kernels. Create and use it with the device's context current."""

    def __init__(self, device: Device, cache: CubinCache | None = None) -> None:
        cubin = get_cubin(device.capability, device.driver_major, cache)
        module = call_cuda(driver.cuModuleLoadData, cubin)
        device.register_resource(driver.cuModuleUnload, module)
        self.functions = {
            name: call_cuda(driver.cuModuleGetFunction, module, name.encode()) for name in KERNELS
        }

    def resample(
        self,
        arena: DeviceArray,
        rows: DeviceArray,
        boxes: DeviceArray | None,
        fields: CropFields,
        pixels: DeviceArray,
        stream: int,
    ) -> None:
        """Resample and normalise each row's box, or its ROI if `boxes` is None, into `pixels`."""
        tiles_per_side = math.ceil(fields.size / TILE)
        arguments = (
            arena.address,
            arena.nbytes,
            rows.address,
            boxes.address if boxes else 0,
            fields.size,
            fields.sharpness,
            *(1 / (255 * std) for std in fields.std),
            *(-mean / std for mean, std in zip(fields.mean, fields.std, strict=True)),
            pixels.address,
        )
        self.launch("resample", tiles_per_side**2, rows.shape[0], stream, arguments)

    def crop(self, tensors: CropTensors, fields: CropFields, stream: int) -> None:
        """Locate the key region of each row's attention map, and resample it."""
        map_count, grid, _ = tensors.maps.shape
        arguments = (
            tensors.maps.address,
            map_count,
            grid,
            tensors.rows.address,
            fields.threshold,
            fields.growth,
            fields.min_side,
            tensors.boxes.address,
        )
        self.launch("locate", tensors.rows.shape[0], 1, stream, arguments)
        self.resample(tensors.arena, tensors.rows, tensors.boxes, fields, tensors.pixels, stream)

    def rank_classes(
        self,
        logits: DeviceArray,
        global_probabilities: DeviceArray | None,
        local_weight: float,
        rows: DeviceArray,
        probabilities: DeviceArray,
        rankings: DeviceArray,
        stream: int,
        excluded: DeviceArray | None = None,
    ) -> None:
        """Compute probabilities and top-k, fused with `global_probabilities` if given.

        `excluded` has one int32 per class, which is non-zero for a class to omit.
        """
        batch_size, class_count = logits.shape
        arguments = (
            logits.address,
            class_count,
            global_probabilities.address if global_probabilities else 0,
            global_probabilities.shape[0] if global_probabilities else 0,
            local_weight,
            rows.address,
            rankings.shape[1] // 2,
            probabilities.address,
            rankings.address,
            excluded.address if excluded else 0,
        )
        self.launch("rank_classes", batch_size, 1, stream, arguments)

    def launch(
        self, name: str, blocks_x: int, blocks_y: int, stream: int, arguments: tuple[Any, ...]
    ) -> None:
        grid = (blocks_x, blocks_y, 1)
        block = (BLOCK, 1, 1)
        parameters = (arguments, SIGNATURES[name])
        call_cuda(
            driver.cuLaunchKernel, self.functions[name], *grid, *block, 0, stream, parameters, 0
        )
