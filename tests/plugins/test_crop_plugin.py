"""The plugin on TensorRT's real classes and registry, from the lean runtime."""

import gc
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest

from dualview_plugins.layout import CropFields

FIELDS = CropFields(96, (0.5, 0.25, 0.125), (1, 2, 4), 0.125, 1300, 1050, 300)


@pytest.fixture
def trt(monkeypatch):
    module = pytest.importorskip("tensorrt" if find_spec("tensorrt") else "tensorrt_lean")
    monkeypatch.setitem(sys.modules, "tensorrt", module)
    return module


@pytest.fixture
def crop(trt):
    from dualview_plugins import crop_plugin

    return crop_plugin


def test_the_registry_finds_the_creator(trt, crop):
    assert crop.register() is crop.register()
    creator = trt.get_plugin_registry().get_creator("DualViewCrop", "2", "")
    gc.collect()
    assert creator is crop.register()
    assert [field.name for field in creator.field_names] == list(crop.FIELDS)


def test_serialized_fields_round_trip(trt, crop):
    plugin = crop.CropPlugin(FIELDS).clone()
    fields = plugin.get_fields_to_serialize()
    gc.collect()
    deserialized = crop.register().create_plugin("crop", fields, trt.TensorRTPhase.RUNTIME)
    assert deserialized.fields == FIELDS
    assert (deserialized.plugin_name, deserialized.plugin_version, deserialized.num_outputs) == (
        "DualViewCrop",
        "2",
        2,
    )


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("size", None, "needs the field 'size'"),
        ("size", np.float32([96]), "needs the field 'size': 1 x int32"),
        ("mean", np.float32([0.5]), "needs the field 'mean': 3 x float32"),
        ("size", np.int32([0]), "size is 0"),
        ("std", np.float32([1, 0, 1]), "std is 0"),
        ("mean", np.float32([1, np.nan, 1]), "mean is nan"),
        ("growth", np.int32([999]), "growth is 999"),
        ("colour", np.int32([1]), "no field 'colour'"),
    ],
)
def test_invalid_fields_are_rejected(trt, crop, name, value, message):
    arrays = crop.FieldCollection(FIELDS).arrays | {name: value}
    fields = [
        trt.PluginField(key, array, crop.FIELD_TYPES[array.dtype.type])
        for key, array in arrays.items()
        if array is not None
    ]
    with pytest.raises(ValueError, match=message):
        crop.register().create_plugin(
            "crop", trt.PluginFieldCollection(fields), trt.TensorRTPhase.BUILD
        )


def test_only_linear_tensors_of_the_declared_types_are_supported(trt, crop, monkeypatch):
    # The lean runtime has no tensor formats, since it builds nothing.
    monkeypatch.setattr(trt, "TensorFormat", SimpleNamespace(LINEAR="linear"), raising=False)
    plugin = crop.CropPlugin(FIELDS)
    formats = ["linear", "linear", "packed", "linear", "linear"]
    tensors = [SimpleNamespace(desc=SimpleNamespace(type=trt.int32, format=f)) for f in formats]
    supported = [plugin.supports_format_combination(position, tensors, 3) for position in range(5)]
    assert supported == [False, True, False, False, True]
    assert plugin.get_output_data_types([]) == [trt.float32, trt.int32]


@pytest.mark.parametrize(
    "shapes",
    [((1, 65, 65), (8,), (1, 13)), ((1, 4, 5), (8,), (1, 13)), ((1, 4, 4), (8,), (1, 10))],
)
def test_invalid_shapes_are_rejected(trt, crop, shapes):
    with pytest.raises(ValueError, match="DualViewCrop"):
        crop.check_shapes(*map(trt.Dims, shapes))
