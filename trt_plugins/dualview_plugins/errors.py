"""CUDA exception types, and status checking for cuda-bindings calls."""

from typing import Any


class CudaError(RuntimeError):
    """A CUDA driver or NVRTC call failed."""


class CudaMemoryError(CudaError):
    """The GPU is out of memory."""


def call_cuda(function: Any, *arguments: Any) -> Any:
    """Call a cuda-bindings function, and return its results without the leading status.

    Raises:
        CudaMemoryError: The GPU is out of memory.
        CudaError: The status is any other error, or the library is missing.
    """
    try:
        status, *values = function(*arguments)
    except RuntimeError as error:  # the driver or NVRTC library itself is missing
        raise CudaError(f"CUDA is not usable: {str(error).splitlines()[0]}") from error
    if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
        raise CudaMemoryError(
            "the GPU is out of memory; close other programs or lower the batch size"
        )
    if status:
        raise CudaError(f"{function.__name__} failed with {status.name}")
    return values[0] if len(values) == 1 else values
