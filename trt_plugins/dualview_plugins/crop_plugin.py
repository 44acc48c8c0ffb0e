"""DualViewCrop: the locate and resample kernels as a TensorRT IPluginV3, for 10.3 to 11."""

from functools import cache
from typing import Any

import numpy as np
import tensorrt as trt

from dualview_plugins.device import Device, DeviceArray, get_current_device_index
from dualview_plugins.launcher import CropTensors, Kernels
from dualview_plugins.layout import FIELD_RANGES, MAX_GRID, ROW_FIELDS, CropFields

NAME = "DualViewCrop"
VERSION = "2"
NAMESPACE = ""
FIELDS = {  # name: type and length
    "size": (np.int32, 1),
    "mean": (np.float32, 3),
    "std": (np.float32, 3),
    "sharpness": (np.float32, 1),
    "threshold": (np.int32, 1),
    "growth": (np.int32, 1),
    "min_side": (np.int32, 1),
}
FIELD_TYPES = {np.int32: trt.PluginFieldType.INT32, np.float32: trt.PluginFieldType.FLOAT32}
TENSOR_TYPES = (trt.float32, trt.int32, trt.int32, trt.float32, trt.int32)  # as in CropTensors


class FieldCollection:
    """Keeps a field collection and its arrays alive, since TensorRT holds raw pointers to both."""

    def __init__(self, fields: CropFields) -> None:
        values = vars(fields)
        self.arrays = {
            name: np.array(values[name], dtype, ndmin=1) for name, (dtype, _) in FIELDS.items()
        }
        self.fields = [
            trt.PluginField(name, array, FIELD_TYPES[FIELDS[name][0]])
            for name, array in self.arrays.items()
        ]
        self.collection = trt.PluginFieldCollection(self.fields)


def read_fields(collection: Any) -> CropFields:
    """Parse a `PluginFieldCollection`. Raise `ValueError` for a missing or invalid field."""
    fields_by_name = {field.name: field for field in collection}
    if unknown := fields_by_name.keys() - FIELDS.keys():
        raise ValueError(f"{NAME} has no field {min(unknown)!r}")
    values: dict[str, Any] = {}
    for name, (dtype, length) in FIELDS.items():
        field = fields_by_name.get(name)
        if field is None or field.type != FIELD_TYPES[dtype] or field.size != length:
            raise ValueError(f"{NAME} needs the field {name!r}: {length} x {dtype.__name__}")
        low, high = FIELD_RANGES[name]
        for value in field.data.tolist():
            if not low <= value <= high:
                raise ValueError(f"{NAME}: {name} is {value}; it must be from {low} to {high}")
        values[name] = tuple(field.data.tolist()) if length > 1 else field.data.item()
    return CropFields(**values)


def check_shapes(maps: Any, arena: Any, rows: Any) -> None:
    if len(maps) != 3 or maps[0] < 1 or maps[1] != maps[2] or not 1 <= maps[1] <= MAX_GRID:
        raise ValueError(f"{NAME}: maps are {tuple(maps)}, not (M, G, G) with G up to {MAX_GRID}")
    if len(arena) != 1 or arena[0] >= 2**29:
        raise ValueError(f"{NAME}: the arena is {tuple(arena)}, not one axis of under 2 GiB")
    if len(rows) != 2 or rows[1] != len(ROW_FIELDS):
        raise ValueError(f"{NAME}: rows are {tuple(rows)}, not (N, {len(ROW_FIELDS)})")


@cache
def load_kernels(device_index: int) -> Kernels:
    """Return a device's kernels. They are never unloaded: TensorRT controls plugin lifetimes."""
    device = Device(device_index)
    with device.activate():
        return Kernels(device)


class CropPlugin(
    trt.IPluginV3,  # type: ignore[misc]
    trt.IPluginV3OneCore,  # type: ignore[misc]
    trt.IPluginV3OneBuild,  # type: ignore[misc]
    trt.IPluginV3OneRuntime,  # type: ignore[misc]
):
    def __init__(self, fields: CropFields) -> None:
        for base in CropPlugin.__bases__:
            base.__init__(self)
        self.plugin_name = NAME
        self.plugin_version = VERSION
        self.plugin_namespace = NAMESPACE
        self.num_outputs = 2
        self.fields = fields
        self.serialized = FieldCollection(fields)

    def get_capability_interface(self, capability: Any) -> "CropPlugin":
        return self

    def clone(self) -> "CropPlugin":
        return CropPlugin(self.fields)

    def attach_to_context(self, context: Any) -> "CropPlugin":
        return self.clone()

    def get_fields_to_serialize(self) -> Any:
        return self.serialized.collection

    def get_output_data_types(self, input_types: Any) -> list[Any]:
        return list(TENSOR_TYPES[3:])

    def get_output_shapes(self, inputs: Any, shape_inputs: Any, builder: Any) -> list[Any]:
        size = self.fields.size
        outputs = []
        for trailing in ((3, size, size), (4,)):
            dims = trt.DimsExprs(1 + len(trailing))
            dims[0] = inputs[2][0]
            for axis, extent in enumerate(trailing, 1):
                dims[axis] = builder.constant(extent)
            outputs.append(dims)
        return outputs

    def supports_format_combination(self, position: int, tensors: Any, input_count: int) -> bool:
        desc = tensors[position].desc
        linear = desc.format == trt.TensorFormat.LINEAR
        return bool(input_count == 3 and linear and desc.type == TENSOR_TYPES[position])

    def configure_plugin(self, inputs: Any, outputs: Any) -> None:
        check_shapes(*(tensor.max for tensor in inputs))

    def set_tactic(self, tactic: int) -> None:
        """There is one tactic, but TensorRT 10.3 fails without this method."""

    def on_shape_change(self, inputs: Any, outputs: Any) -> None:
        check_shapes(*(tensor.dims for tensor in inputs))
        # Load the kernels here, because `enqueue` may run during graph capture.
        self.kernels = load_kernels(get_current_device_index())

    def enqueue(
        self,
        input_descs: Any,
        output_descs: Any,
        inputs: list[int],
        outputs: list[int],
        workspace: int,
        stream: int,
    ) -> None:
        arrays = (
            DeviceArray(
                address, tuple(desc.dims), np.dtype("f4" if data_type == trt.float32 else "i4")
            )
            for address, desc, data_type in zip(
                [*inputs, *outputs], [*input_descs, *output_descs], TENSOR_TYPES, strict=True
            )
        )
        tensors = CropTensors(*arrays)
        if tensors.rows.shape[0]:
            self.kernels.crop(tensors, self.fields, stream)


class CropPluginCreator(trt.IPluginCreatorV3One):  # type: ignore[misc]
    def __init__(self) -> None:
        trt.IPluginCreatorV3One.__init__(self)
        self.name = NAME
        self.plugin_version = VERSION
        self.plugin_namespace = NAMESPACE
        self.default_fields = FieldCollection(
            CropFields(224, (0.5,) * 3, (0.5,) * 3, 0, 1200, 1100, 250)
        )
        self.field_names = self.default_fields.collection

    def create_plugin(self, name: str, fields: Any, phase: Any) -> CropPlugin:
        return CropPlugin(read_fields(fields))


@cache
def register() -> CropPluginCreator:
    """Register the plugin creator with TensorRT, and return it.

    Call it before building or deserialising a crop engine. Repeated calls return the same creator,
    which the cache keeps alive.
    """
    creator = CropPluginCreator()
    trt.get_plugin_registry().register_creator(creator, NAMESPACE)
    return creator
