"""Parity of the CUDA kernels with their host implementations."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from dualview.imaging.frames import (
    GpuPixels,
    Nv12,
    build_table_row,
    describe_frame,
    wrap_lazy_image,
)
from dualview.imaging.region import RegionRule, locate_region
from dualview.imaging.resample import InputFormat, normalize, resample
from dualview.imaging.yuv import YuvEncoding, YuvImage
from dualview.inference.backends.cuda.workspace import build_crop_fields
from dualview.inference.backends.host import get_host_image, rank_classes
from dualview_plugins.graphs import capture
from dualview_plugins.launcher import CropTensors
from dualview_plugins.layout import CHROMA_SHIFTS, ROW_FIELDS, ColorMatrix, PixelFormat

FORMAT = InputFormat(32, (0.5, 0.4, 0.3), (0.2, 0.25, 0.3))


def build_crop_tensors(stream, maps, arena, rows, size=FORMAT.size):
    return CropTensors(
        stream.to_device(np.asarray(maps, np.float32)),
        stream.to_device(np.frombuffer(arena + bytes(-len(arena) % 4), np.int32)),
        stream.to_device(
            np.array([[*row, *[0] * (len(ROW_FIELDS) - len(row))] for row in rows], "i4")
        ),
        stream.device.empty((len(rows), 3, size, size), np.float32),
        stream.device.empty((len(rows), 4), np.int32),
    )


def build_spiral_map(grid):
    cells, y, x, dy, dx = np.zeros((grid, grid)), 0, 0, 0, 1
    for length in [grid - 1, *np.repeat(np.arange(grid - 1, 0, -2), 2)]:
        for _ in range(length):
            cells[y, x], y, x = 1, y + dy, x + dx
        dy, dx = dx, -dy
    return cells


def build_edge_case_maps(grid):
    rng = np.random.default_rng(grid)
    noise = rng.random((grid, grid))
    maps = [np.ones_like(noise), 0 * noise, -noise, noise - 0.5, noise * 1e-42, noise * 3e38]
    maps += [
        np.where(noise == noise.max(), non_finite, noise)
        for non_finite in (np.nan, np.inf, -np.inf)
    ]
    maps += [
        build_spiral_map(grid),
        np.flip(build_spiral_map(grid)),
        np.indices(noise.shape).sum(0) % 2,
    ]
    maps += [rng.random(noise.shape) ** power for power in (1, 2, 8)]
    maps += [rng.random(noise.shape) < density for density in (0.03, 0.1, 0.3)]  # many ties
    return np.array(maps, np.float32)


def check_boxes(stream, kernels, grid, rule):
    maps, views = build_edge_case_maps(grid), [(0, 0, 3840, 2160), (7, 3, 500, 334), (0, 0, 1, 1)]
    rows = [(0, 3840, 2160, 0, 0, *view, index) for view in views for index in range(len(maps))]
    tensors = build_crop_tensors(stream, maps, bytes(4), rows)
    kernels.crop(tensors, build_crop_fields(FORMAT, rule), stream.handle)
    expected = [list(locate_region(attention, view, rule)) for view in views for attention in maps]
    assert stream.read(tensors.boxes).tolist() == expected


@pytest.mark.parametrize("grid", [1, 2, 7, 14, 37, 64])
def test_boxes_match_the_host(stream, kernels, grid):
    check_boxes(stream, kernels, grid, RegionRule())


@pytest.mark.parametrize("rule", [RegionRule(0, 1000, 1), RegionRule(3000, 10_000, 1000)])
def test_boxes_match_the_host_with_other_region_rules(stream, kernels, rule):
    check_boxes(stream, kernels, 14, rule)


def test_results_do_not_depend_on_thread_order(stream, kernels, fake_driver):
    fake_driver.fake_cuda_reverse_threads(1)
    check_boxes(stream, kernels, 20, RegionRule())
    test_boxes_of_strided_frames_are_within_two_levels_of_the_host(stream, kernels, "bgr")
    test_top_k_matches_the_host(stream, kernels, 1000, True, is_restricted=True)


def check_pixels(stream, kernels, pixels, color, view, padding, size, sharpness):
    frame = describe_frame(pixels, color)
    padded_rows = np.pad(
        pixels.reshape(len(pixels), -1), ((0, 0), (0, padding)), constant_values=255
    )
    input_format = InputFormat(size, FORMAT.mean, FORMAT.std, sharpness)
    check_frame(
        stream, kernels, frame, padded_rows.tobytes(), padded_rows.shape[1], view, input_format
    )


def check_frame(stream, kernels, frame, data, pitch, view, input_format):
    row = build_table_row(replace(frame, pixels=GpuPixels(0, pitch, 0, None)), 5, view, 0)
    tensors = build_crop_tensors(stream, [[[1]]], bytes(5) + data, [row], input_format.size)
    fields = build_crop_fields(input_format, RegionRule())
    kernels.resample(tensors.arena, tensors.rows, None, fields, tensors.pixels, stream.handle)
    image, color = get_host_image(frame)
    pixels, box = image.get_region_pixels(view, input_format.size)
    expected = normalize([resample(pixels, box, input_format.size, color)], input_format)
    levels = np.abs(stream.read(tensors.pixels) - expected).max((0, 2, 3)) / input_format.gain
    assert levels.max() <= 2.001


@pytest.mark.parametrize(
    ("width", "height"),
    [(1, 1), (1, 999), (333, 77), (224, 224), (448, 448), (225, 223), (1920, 1080), (3840, 2160)],
)
@pytest.mark.parametrize("sharpness", [0, 0.08])
def test_whole_frames_are_within_two_levels_of_the_host(stream, kernels, width, height, sharpness):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    check_pixels(stream, kernels, pixels, "bgr", (0, 0, width, height), 0, 224, sharpness)


@pytest.mark.parametrize("color", ["bgr", "rgb", "bgra", "rgba", "gray", "nv12"])
def test_boxes_of_strided_frames_are_within_two_levels_of_the_host(stream, kernels, color):
    rng = np.random.default_rng(1)
    for _ in range(25):
        width, height = 2 * rng.integers(1, 90, 2)
        shape = {"gray": (height, width), "nv12": (height * 3 // 2, width)}
        pixels = rng.integers(0, 256, shape.get(color, (height, width, len(color))), np.uint8)
        (x0, x1), (y0, y1) = (sorted(rng.choice(n + 1, 2, False)) for n in (width, height))
        check_pixels(
            stream,
            kernels,
            pixels,
            color,
            (x0, y0, x1, y1),
            rng.integers(9),
            rng.choice([15, 32, 33]),  # tiles that extend past the output too
            rng.choice([0, 0.08]),
        )


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("matrix", ["bt601", "bt709"])
def test_nv12_with_padding_rows_is_within_two_levels_of_the_host(
    stream, kernels, matrix, full_range
):
    pixels = np.random.default_rng(5).integers(0, 256, (72, 40), np.uint8)
    color = Nv12(matrix, full_range, height=36)
    for view in [(0, 0, 40, 36), (3, 5, 35, 36), (7, 1, 12, 4)]:
        check_pixels(stream, kernels, pixels, color, view, 8, 32, 0)


@pytest.mark.parametrize("pixel_format", [PixelFormat.I420, PixelFormat.I422, PixelFormat.I444])
def test_planar_yuv_is_within_two_levels_of_the_host(stream, kernels, pixel_format):
    rng = np.random.default_rng(6)
    x_shift, y_shift = CHROMA_SHIFTS[pixel_format]
    for index in range(24):
        width, height = rng.integers(1, 70, 2)
        chroma_shape = (height + y_shift) >> y_shift, (width + x_shift) >> x_shift
        shapes = (height, width), chroma_shape, chroma_shape
        planes = [rng.integers(0, 256, shape, np.uint8) for shape in shapes]
        encoding = YuvEncoding(ColorMatrix(index % 2), index % 4 > 1)
        frame = wrap_lazy_image(YuvImage(planes, pixel_format, encoding))
        (x0, x1), (y0, y1) = (sorted(rng.choice(n + 1, 2, False)) for n in (width, height))
        data = b"".join(plane.tobytes() for plane in planes)
        check_frame(stream, kernels, frame, data, width, (x0, y0, x1, y1), FORMAT)


def test_any_bytes_are_safe(stream, kernels):
    rng = np.random.default_rng(2)
    edge_values = [-(2**31), -1, 0, 1, 2, 3, 5, 6, 16, 63, 64, 4095, 4096, 2**31 - 1]
    shape = 300, len(ROW_FIELDS)
    rows = np.concatenate([rng.choice(edge_values, shape), rng.integers(-2, 48, shape)])
    rows[150:, ROW_FIELDS.index("format")] %= len(PixelFormat) + 1
    maps = np.frombuffer(rng.bytes(4 * 3 * 25), np.float32).reshape(3, 5, 5)
    tensors = build_crop_tensors(stream, maps, rng.bytes(1024), rows)
    kernels.crop(tensors, build_crop_fields(FORMAT, RegionRule()), stream.handle)
    boxes, pixels = stream.read(tensors.boxes), stream.read(tensors.pixels)
    assert (boxes[:, :2] >= 0).all() and (boxes[:, 2:] > boxes[:, :2]).all()
    assert (boxes[:, 2:] <= np.maximum(rows[:, 1:3], 1)).all()
    assert np.isfinite(pixels).all() and (pixels.std((2, 3)) > 0).any()


@pytest.mark.parametrize("averaging", [False, True])
@pytest.mark.parametrize("classes", [1, 3, 257, 10_000])
@pytest.mark.parametrize("is_restricted", [False, True])
def test_top_k_matches_the_host(stream, kernels, classes, averaging, is_restricted):
    excluded = np.arange(classes) % 3 != min(1, classes - 1) if is_restricted else None
    rng = np.random.default_rng(3)
    rank_count = min((~excluded).sum() if is_restricted else classes, 5)
    logits = (rng.normal(size=(7, classes)) * [[1], [5], [30], [0], [1], [1], [1]]).astype("f4")
    logits[4, -1], logits[5, 0], logits[6, -1] = 1e30, np.nan, np.inf
    global_probabilities, order = (
        rng.dirichlet(np.ones(classes), 7).astype("f4"),
        rng.permutation(7),
    )
    rows = np.zeros((7, len(ROW_FIELDS)), np.int32)
    rows[:, ROW_FIELDS.index("index")] = order
    outputs = (
        stream.device.empty(logits.shape, "f4"),
        stream.device.empty((7, 2 * rank_count), "i4"),
    )
    device_global_probabilities = stream.to_device(global_probabilities) if averaging else None
    kernels.rank_classes(
        stream.to_device(logits),
        device_global_probabilities,
        0.7,
        stream.to_device(rows),
        *outputs,
        stream.handle,
        stream.to_device(excluded.astype("i4")) if is_restricted else None,
    )
    probabilities, expected = rank_classes(
        logits, global_probabilities[order] if averaging else None, 0.7, rank_count, excluded
    )
    rankings = stream.read(outputs[1])
    np.testing.assert_allclose(stream.read(outputs[0]), probabilities, rtol=1e-4, atol=1e-30)
    np.testing.assert_allclose(
        rankings.view("f4")[:, rank_count:], expected.probabilities, 1e-4, 1e-30
    )
    assert rankings[:, :rank_count].tolist() == expected.class_ids.tolist()


@pytest.mark.parametrize("captured", [False, True])
def test_plugin_enqueue_matches_a_direct_launch(stream, kernels, plugin_module, captured):
    pixels = np.random.default_rng(4).integers(0, 256, (120, 160, 3), np.uint8)
    rows = [(0, 160, 120, 480, 0, 0, 0, 160, 120, index) for index in (14, 12)]
    expected, actual = (
        build_crop_tensors(stream, build_edge_case_maps(14), pixels.tobytes(), rows)
        for _ in range(2)
    )
    kernels.crop(expected, build_crop_fields(FORMAT, RegionRule()), stream.handle)
    plugin = plugin_module.CropPlugin(build_crop_fields(FORMAT, RegionRule())).attach_to_context(
        None
    )
    descriptors = [SimpleNamespace(dims=array.shape) for array in vars(actual).values()]
    addresses = [array.address for array in vars(actual).values()]
    plugin.on_shape_change(descriptors[:3], descriptors[3:])

    def enqueue():
        plugin.enqueue(
            descriptors[:3], descriptors[3:], addresses[:3], addresses[3:], 0, stream.handle
        )

    run = capture(stream, enqueue) if captured else enqueue
    stream.write(actual.pixels, np.zeros(actual.pixels.shape))
    run()
    assert np.array_equal(stream.read(actual.pixels), stream.read(expected.pixels))
    assert np.array_equal(stream.read(actual.boxes), stream.read(expected.boxes))
