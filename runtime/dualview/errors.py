"""Exception types. Their messages are shown to the user and include a remedy if there is one."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


class DualViewError(Exception):
    """Base class of this package's exceptions."""


class ModelError(DualViewError):
    """A bundle or checkpoint is missing, corrupt or unsupported."""


class BackendError(DualViewError):
    """A backend cannot start, the GPU failed, or a network's output is invalid."""


class GpuMemoryError(BackendError):
    """The GPU has too little free memory. Unlike other backend errors, it may be transient."""


class DataError(DualViewError):
    """A data set is missing or invalid."""


class FrameError(DualViewError, ValueError):
    """A frame has an unsupported type, shape or device, or a box is invalid."""


class SourceError(DualViewError):
    """An image, video or camera cannot be read.

    Attributes:
        source: The name of the source.
        reason: The cause of the failure, without the source's name.
    """

    def __init__(self, source: object, reason: str) -> None:
        super().__init__(str(source), reason)
        self.source = str(source)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.source}: {self.reason}"


class UnusableSourceError(SourceError):
    """A permanent source failure, which must not be retried."""


class MissingExtraError(DualViewError):
    """An optional dependency is not installed.

    Args:
        purpose: The operation that needs the dependency.
        missing: The name of the missing package.
        extra: The name of the extra that installs it.
    """

    def __init__(self, purpose: str, missing: str, extra: str) -> None:
        super().__init__(purpose, missing, extra)  # `args` must match for unpickling

    def __str__(self) -> str:
        purpose, missing, extra = self.args
        return (
            f"{purpose} needs {missing}, which is not installed. "
            f"In the dualview checkout, run: pip install '.[{extra}]'"
        )


@contextmanager
def require_extra(purpose: str, extra: str) -> Iterator[None]:
    """Convert a `ModuleNotFoundError` in the block to a `MissingExtraError` for `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(purpose, error.name or "a package", extra) from error


def import_extra(module: str, purpose: str, extra: str) -> ModuleType:
    """Import an optional third-party module, or raise `MissingExtraError` for `extra`."""
    with require_extra(purpose, extra):
        return importlib.import_module(module)


def get_first_line(error: BaseException) -> str:
    """Return the first line of an exception's message, for use in a one-line message."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0]


def require_range(name: str, value: float, low: float, high: float) -> None:
    """Raise `ValueError` for the parameter `name` unless `low <= value <= high`."""
    if not low <= value <= high:
        raise ValueError(f"{name} is {value}; it must be from {low} to {high}")
