"""Zero-copy access to DLPack arrays in GPU memory."""

import ctypes
from typing import Any

from dualview.errors import FrameError

HOST_DEVICE_TYPES = (1, 3)  # kDLCPU, kDLCUDAHost
CUDA_DEVICE_TYPES = (2, 13)  # kDLCUDA, kDLCUDAManaged
TYPE_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}  # DLDataTypeCode to NumPy's kind


class DLTensor(ctypes.Structure):
    """The first member of `DLManagedTensor` in dlpack.h."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("type_bits", ctypes.c_uint8),
        ("type_lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


get_capsule_tensor = ctypes.PYFUNCTYPE(ctypes.POINTER(DLTensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_host_array(array: Any) -> bool:
    """Return whether a DLPack array is in host memory."""
    return array.__dlpack_device__()[0] in HOST_DEVICE_TYPES


class CudaDLPackArray:
    """Gives a DLPack array a `__cuda_array_interface__`, and keeps its memory alive.

    Raises:
        FrameError: The array is not in CUDA memory.
    """

    def __init__(self, array: Any) -> None:
        device_type = int(array.__dlpack_device__()[0])
        if device_type not in CUDA_DEVICE_TYPES:
            raise FrameError(
                f"a DLPack frame must be in host or CUDA memory, not on device type {device_type}"
            )
        # With stream=None the producer orders its work before the legacy default stream.
        # The capsule is never consumed, so its own destructor releases the tensor.
        self.capsule = array.__dlpack__(stream=None)
        tensor = get_capsule_tensor(self.capsule, b"dltensor").contents
        item_size = tensor.type_bits // 8 * tensor.type_lanes
        strides = tensor.strides[: tensor.ndim] if tensor.strides else ()
        self.__cuda_array_interface__: dict[str, Any] = {
            "shape": tuple(tensor.shape[: tensor.ndim]),
            "typestr": f"{TYPE_KINDS.get(tensor.type_code, 'V')}{item_size}",
            "data": ((tensor.data or 0) + tensor.byte_offset, False),
            "strides": tuple(stride * item_size for stride in strides) or None,
            "version": 3,
        }
