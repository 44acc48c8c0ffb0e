"""Checks that a GPU backend's kernels and networks must pass before use."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dualview.arrays import Floats
from dualview.errors import BackendError
from dualview.formats.spec import View
from dualview.imaging.frames import build_table_row, describe_frame
from dualview.imaging.images import SAMPLE_PHOTO, read_image
from dualview.imaging.region import locate_region
from dualview.imaging.resample import normalize, resample
from dualview.inference.backends.cuda.workspace import Workspace
from dualview.inference.reference_outputs import ReferenceOutputs
from dualview_plugins.device import Device, DeviceArray, Work
from dualview_plugins.graphs import capture
from dualview_plugins.launcher import Kernels
from dualview_plugins.layout import ROW_FIELDS

PIXEL_TOLERANCE = 2.01  # in 8-bit intensity levels
Bind = Callable[[int], Work]  # takes a batch size


def check_launch(device: Device) -> None:
    """Launch a kernel and check its output. A driver can reject a cubin that compiles."""
    stream = device.create_stream()
    logits = stream.to_device(np.array([[0, 2, 1]], np.float32))
    rows = stream.to_device(np.zeros((1, len(ROW_FIELDS)), np.int32))
    probabilities = device.empty(logits.shape, np.float32)
    rankings = stream.to_device(np.zeros((1, 2), np.int32))
    Kernels(device).rank_classes(logits, None, 1, rows, probabilities, rankings, stream.handle)
    if (class_id := stream.read(rankings)[0, 0]) != 1:
        raise BackendError(f"the rank_classes kernel returned class {class_id}; expected 1")


def check_network(
    workspace: Workspace, bind: Bind, view: View, probe: ReferenceOutputs, tolerance: float
) -> None:
    """Validate a network on the probe at every batch bucket, using CUDA graph replay."""
    stream = workspace.compute

    def run(replay: Work, view: View, pixels: Floats) -> list[Floats]:
        stream.write(workspace.get_network_input(view, len(pixels)), pixels)
        replay()
        outputs = workspace.get_network_outputs(view, len(pixels))
        return [stream.read(output) for output in outputs.values()]

    for bucket in workspace.buckets:
        replay = capture(stream, bind(bucket))
        probe.check(partial(run, replay), workspace.config.spec, view, bucket, tolerance)


def check_crop(workspace: Workspace, bind: Bind) -> None:
    """Compare the GPU's boxes and pixels with the CPU's at every batch bucket.

    The attention maps are fixed, because rounding in a network's maps could change the boxes.
    """
    spec = workspace.config.spec
    stream = workspace.compute
    image = read_image(SAMPLE_PHOTO)
    frame = describe_frame(image, "rgb")
    roi = (0, 0, frame.width, frame.height)
    maps = np.random.default_rng(0).random(workspace.maps.shape, np.float32) ** 4
    boxes = [locate_region(attention, roi, spec.region) for attention in maps]
    expected = normalize([resample(image, box, spec.input.size) for box in boxes], spec.input)
    stream.write(DeviceArray(workspace.arena.address, image.shape, image.dtype), image)
    stream.write(workspace.saved_maps.slice_first(len(maps)), maps)
    rows = [build_table_row(frame, 0, roi, map_index) for map_index in range(len(maps))]
    stream.write(workspace.rows, np.array(rows))
    for bucket in workspace.buckets:
        tensors = workspace.get_crop_tensors(bucket)
        replay = capture(stream, bind(bucket))
        for output in (tensors.boxes, tensors.pixels):  # the capture's warm-up filled them
            stream.write(output, np.zeros(output.shape, output.dtype))
        replay()
        error = np.abs(stream.read(tensors.pixels) - expected[:bucket]).max((0, 2, 3))
        boxes_match = np.array_equal(stream.read(tensors.boxes), boxes[:bucket])
        if not (boxes_match and (error / spec.input.gain <= PIXEL_TOLERANCE).all()):
            raise BackendError(f"the GPU's crop differs from the CPU's at batch size {bucket}")
