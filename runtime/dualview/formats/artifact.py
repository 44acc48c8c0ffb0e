"""Artifacts (bundles and checkpoints): directories of files under a versioned JSON index.

File names contain a content hash and the index is replaced last, so one rename switches a directory
from the old artifact to the new one atomically.
"""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import Field, ValidationError

from dualview.errors import ModelError, get_first_line
from dualview.formats.spec import Record
from dualview.imaging.images import is_hidden

MAX_INDEX_BYTES = 64 * 2**20


class StoredFile(Record):
    """An index entry: a file's name, checksum and size in bytes."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$")]
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    size: int


class ArtifactIndex(Record):
    """Base class of index schemas. `files` is keyed by role, such as `model.safetensors`."""

    KIND: ClassVar[str]
    FILENAME: ClassVar[str]
    VERSION: ClassVar[int]

    files: dict[str, StoredFile]

    @classmethod
    def exists_in(cls, directory: Path) -> bool:
        """Return whether `directory` has an index of this kind, without validating it."""
        try:
            with (directory / cls.FILENAME).open("rb") as file:
                return f'"dualview-{cls.KIND}"'.encode() in file.read(256)
        except OSError:
            return False


IndexT = TypeVar("IndexT", bound=ArtifactIndex)


def describe_files(contents: Mapping[str, bytes]) -> dict[str, StoredFile]:
    """Return index entries for file contents keyed by role, such as `global.cpu.onnx`."""
    entries = {}
    for role, data in contents.items():
        digest = hashlib.sha256(data).hexdigest()
        stem, _, suffix = role.rpartition(".")
        name = f"{stem}.{digest[:12]}.{suffix}"
        entries[role] = StoredFile(name=name, sha256=digest, size=len(data))
    return entries


def read_index(index_type: type[IndexT], directory: Path) -> IndexT:
    """Read and validate the index in `directory`, without verifying the files that it lists.

    Raises:
        ModelError: The index is unreadable, invalid, altered, or of an unsupported version.
    """
    path = directory / index_type.FILENAME
    try:
        if path.stat().st_size > MAX_INDEX_BYTES:
            raise ModelError(f"{path} is larger than the limit of {MAX_INDEX_BYTES:,} bytes")
        body = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(f"{path} cannot be read: {get_first_line(error)}") from error
    if not isinstance(body, dict) or body.pop("format", None) != f"dualview-{index_type.KIND}":
        raise ModelError(f"{path} does not describe a dualview {index_type.KIND}")
    version = body.pop("version", None)
    checksum = body.pop("checksum", None)
    # Versions only add fields, and their defaults reproduce the behaviour of older versions.
    if version not in range(1, index_type.VERSION + 1):
        raise ModelError(
            f"{directory} has format version {version!r}, and this release reads versions up "
            f"to {index_type.VERSION}; upgrade dualview-edge"
        )
    try:
        index = index_type.model_validate(body)
    except ValidationError as error:
        raise ModelError(f"{path} is invalid: {format_validation_error(error)}") from error
    if checksum != compute_checksum(body):
        raise ModelError(f"{path} was altered: its checksum does not match")
    return index


def format_validation_error(error: ValidationError) -> str:
    first_error = error.errors()[0]
    return f"{'.'.join(map(str, first_error['loc']))}: {first_error['msg']}".lstrip(": ")


def compute_checksum(body: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()


def verify_files(index: ArtifactIndex, directory: Path) -> dict[str, Path]:
    """Return the artifact's paths by role, after verifying each file's size and checksum.

    Raises:
        ModelError: A file is missing, truncated or altered.
    """
    with ThreadPoolExecutor() as pool:
        paths = pool.map(
            lambda stored_file: verify_file(stored_file, directory), index.files.values()
        )
        return dict(zip(index.files, paths, strict=True))


def verify_file(stored_file: StoredFile, directory: Path) -> Path:
    path = directory / stored_file.name
    if not path.is_file():
        raise ModelError(f"{path} is missing")
    if (size := path.stat().st_size) != stored_file.size:
        raise ModelError(
            f"{path} is truncated or altered: {size:,} bytes, not {stored_file.size:,}"
        )
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    if digest.hexdigest() != stored_file.sha256:
        raise ModelError(f"{path} was altered: its checksum does not match")
    return path


def check_destination(index_type: type[ArtifactIndex], directory: Path) -> None:
    """Raise `ModelError` unless `directory` is absent, empty or an artifact of this type."""
    if not directory.exists() or index_type.exists_in(directory):
        return
    if not directory.is_dir() or not all(map(is_hidden, os.listdir(directory))):
        raise ModelError(
            f"{directory} exists and is not a dualview {index_type.KIND}; choose another --out"
        )


def write_artifact(index: ArtifactIndex, contents: Mapping[str, bytes], directory: Path) -> None:
    """Write an artifact atomically: an interruption leaves the old artifact or the new one.

    Args:
        index: The index, whose `files` are from `describe_files(contents)`.
        contents: The file contents by role.
        directory: The destination. Files in it that belong to no artifact are preserved.

    Raises:
        ModelError: `directory` exists, is not empty, and is not an artifact of this type.
    """
    check_destination(type(index), directory)
    if directory.exists():
        write_files(index, contents, directory)
    else:
        with replace_atomically(directory) as staging_directory:
            staging_directory.mkdir()
            write_files(index, contents, staging_directory)


def write_files(index: ArtifactIndex, contents: Mapping[str, bytes], directory: Path) -> None:
    previous_names: set[str] = set()
    with suppress(ModelError):
        previous_names = {
            stored_file.name for stored_file in read_index(type(index), directory).files.values()
        }
    body = index.model_dump(mode="json")
    header = {"format": f"dualview-{index.KIND}", "version": index.VERSION}
    text = json.dumps({**header, "checksum": compute_checksum(body), **body}, indent=1)
    files = {stored_file.name: contents[role] for role, stored_file in index.files.items()}
    added_paths = [directory / name for name in files if not (directory / name).exists()]
    try:
        for name, data in {**files, index.FILENAME: text.encode()}.items():
            with replace_atomically(directory / name) as temporary_path:
                temporary_path.write_bytes(data)
    except OSError:
        for path in added_paths:
            path.unlink(missing_ok=True)
        raise
    for name in previous_names - files.keys():
        (directory / name).unlink(missing_ok=True)


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".partial-{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield temporary_path
        if temporary_path.is_file():
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        if temporary_path.is_dir():
            shutil.rmtree(temporary_path)
        temporary_path.unlink(missing_ok=True)
