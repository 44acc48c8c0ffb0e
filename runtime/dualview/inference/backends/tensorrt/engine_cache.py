"""Caches the outcome of each engine build: the validated plan, or why the build was rejected."""

from collections.abc import Callable

from dualview.errors import BackendError, GpuMemoryError
from dualview.system.cache import load_or_build
from dualview_plugins.errors import CudaError, CudaMemoryError

FAILURE_PREFIX = b"dualview build failure: "


def load_or_build_engine(
    key: object, deserialize: Callable[[bytes], bool], build_and_validate: Callable[[], bytes]
) -> str | None:
    """Load the engine for `key` from the cache, or else build it and store the outcome.

    A failure is stored too, so that minutes are not spent on it at every start. Running out of
    memory is not, because it may be transient.

    Args:
        key: Everything that the outcome depends on.
        deserialize: Loads a stored plan, and returns whether TensorRT accepted it.
        build_and_validate: Builds, loads and validates an engine, and returns its plan.

    Returns:
        None if the engine is loaded, and otherwise the reason for the failure.
    """

    def load(entry: bytes) -> str | None:
        if entry.startswith(FAILURE_PREFIX):
            return entry.removeprefix(FAILURE_PREFIX).decode()
        return "" if deserialize(entry) else None

    def build() -> tuple[bytes, str]:
        try:
            return build_and_validate(), ""
        except (GpuMemoryError, CudaMemoryError):
            raise
        except (BackendError, CudaError) as error:
            return FAILURE_PREFIX + str(error).encode(), str(error)

    try:
        return load_or_build("engines", key, load, build) or None
    except (GpuMemoryError, CudaMemoryError) as error:
        return str(error)
