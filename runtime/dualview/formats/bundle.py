"""The bundle format, which `dv-export` writes and every backend except PyTorch runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, model_validator

from dualview.formats.artifact import ArtifactIndex, read_index, verify_files
from dualview.formats.fingerprints import SeenImages
from dualview.formats.spec import ModelSpec, Record, View

Precision = Literal["fp32", "fp16", "int8", "fp8"]
Target = Literal["cpu", "tensorrt"]
PROBE = "probe.npz"


class AccuracyMetrics(Record):
    """An exported model's accuracy against the FP32 model, on images not used for calibration.

    The field names are stored in the manifest. A `_float` suffix marks the FP32 model's value.
    """

    images: int
    changed_answers: float
    expected_drop: float  # in percentage points of top-1 accuracy
    labelled: int
    top1_float: float | None
    top1: float | None
    drop_p_value: float  # probability of at least this net loss of correct predictions by chance
    box_iou: float | None
    escalation_rate_float: float
    escalation_rate: float
    unknown_rate_float: float | None = None
    unknown_rate: float | None = None


class Manifest(ArtifactIndex):
    """The index of a bundle. The field names are keys of `manifest.json`."""

    KIND = "bundle"
    FILENAME = "manifest.json"
    VERSION = 4

    precision: Precision
    # The maximum cosine distance between an engine's probe outputs and the reference outputs.
    probe_tolerance: dict[View, Annotated[float, Field(gt=0, lt=1)]]
    guard: dict[Target, AccuracyMetrics] = {}  # the results of accuracy validation
    quantized_share: float = 0.0  # fraction of the multiplications in the blocks' Linear layers
    float_layers: tuple[str, ...] = ()  # left unquantised to pass accuracy validation
    checkpoint_sha256: str | None = None  # of the weights that it was exported from
    origin: str | None = None  # a digest of the model's name or path; see `dv-export --overwrite`
    seen_images: SeenImages | None = None
    spec: ModelSpec

    @model_validator(mode="after")
    def check_completeness(self) -> "Manifest":
        targets: tuple[Target, ...] = ("cpu", "tensorrt")
        roles = {
            get_graph_role(view, target, self.precision)
            for view in self.spec.views
            for target in targets
        }
        missing = (roles | {PROBE}) - self.files.keys()
        missing |= set(self.spec.views) - self.probe_tolerance.keys()
        if missing:
            raise ValueError(f"the manifest has no entry for {', '.join(sorted(missing))}")
        return self


def get_graph_role(view: View, target: Target, precision: Precision) -> str:
    """Return a graph's key in `Manifest.files`. In FP32, both targets use the CPU graph."""
    return f"{view}.{'cpu' if precision == 'fp32' else target}.onnx"


@dataclass(frozen=True)
class Bundle:
    """A manifest and its files, keyed by role."""

    manifest: Manifest
    files: Mapping[str, Path | bytes]  # bytes during export, before the bundle is written

    @classmethod
    def open(cls, directory: Path) -> "Bundle":
        """Read the bundle in `directory` and verify its checksums.

        Raises:
            ModelError: The manifest or a file is missing, invalid or altered.
        """
        manifest = read_index(Manifest, directory)
        return cls(manifest, verify_files(manifest, directory))

    @property
    def cpu_precision(self) -> Precision:
        return "int8" if self.manifest.precision == "int8" else "fp32"

    def get_graph(self, view: View, target: Target) -> Path | bytes:
        return self.files[get_graph_role(view, target, self.manifest.precision)]

    def read_file(self, role: str) -> bytes:
        file = self.files[role]
        return file if isinstance(file, bytes) else file.read_bytes()
