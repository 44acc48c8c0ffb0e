"""A bundle's probe: fixed inputs and reference outputs that validate a backend before use."""

import io
from dataclasses import dataclass

import numpy as np

from dualview.arrays import Floats, Pixels
from dualview.errors import BackendError
from dualview.formats.bundle import PROBE, Bundle
from dualview.formats.spec import ModelSpec, View
from dualview.imaging.images import SAMPLE_PHOTO, read_image
from dualview.imaging.resample import normalize, resample, resize
from dualview.inference.backends.host import RunNetwork

# Token pruning is discontinuous: a correct engine can keep different tokens for one input and have
# a large error. So the tolerance applies to the median error, and this multiple of it applies to
# the maximum error.
OUTLIER_FACTOR = 10
MAX_ERROR = 0.5  # the limit on any one input's error, regardless of the tolerance
MAX_SCALE = 1.25  # cosine distance ignores the logits' scale, but escalation depends on it


def build_probe_images(size: int) -> Pixels:
    """Return eight crops of the sample image, varied enough to produce different outputs."""
    image = read_image(SAMPLE_PHOTO)
    height, width = image.shape[:2]
    boxes = [
        (0, 0, width, height),
        (width // 4, height // 5, width // 2, height * 3 // 5),
        (width // 2, height // 2, width, height),
        (0, 0, width // 3, height),
    ]
    crops = [resample(image, box, size) for box in boxes]
    rotated = [np.rot90(crop, quarter_turns)[..., ::-1] for quarter_turns, crop in enumerate(crops)]
    return np.stack([*crops, *rotated[:3], 255 - rotated[3]])


def build_probe_input(images: Pixels, spec: ModelSpec, view: View) -> Floats:
    input_format = spec.get_input_format(view)
    return normalize(
        [resize(image, input_format.size, input_format.size) for image in images], input_format
    )


@dataclass(frozen=True)
class ReferenceOutputs:
    images: Pixels  # P, S, S, 3
    outputs: dict[View, list[Floats]]  # of the float model, or of the INT8 or FP8 simulation

    @classmethod
    def record(cls, run_network: RunNetwork, spec: ModelSpec) -> "ReferenceOutputs":
        images = build_probe_images(spec.max_input_size)
        single_batches = np.arange(len(images))[:, None]
        inputs = {view: build_probe_input(images, spec, view) for view in spec.views}
        return cls(
            images,
            {
                view: run_batches(run_network, view, pixels, single_batches)
                for view, pixels in inputs.items()
            },
        )

    def to_bytes(self) -> bytes:
        arrays = {
            f"{view}{index}": output
            for view, outputs in self.outputs.items()
            for index, output in enumerate(outputs)
        }
        np.savez_compressed(file := io.BytesIO(), images=self.images, **arrays)  # type: ignore[arg-type]
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes, spec: ModelSpec) -> "ReferenceOutputs":
        with np.load(io.BytesIO(data), allow_pickle=False) as stored:
            names = sorted(stored.files)
            outputs = {
                view: [stored[name] for name in names if name.startswith(view)]
                for view in spec.views
            }
            return cls(stored["images"], outputs)

    def compute_errors(
        self, run_network: RunNetwork, spec: ModelSpec, view: View, batch_size: int
    ) -> tuple[float, float]:
        """Return the median and maximum cosine distance, repeating inputs to fill each batch."""
        pixels = build_probe_input(self.images, spec, view)
        order = np.arange(-(-len(pixels) // batch_size) * batch_size) % len(pixels)
        actual = run_batches(run_network, view, pixels, order.reshape(-1, batch_size))
        pairs = zip(actual, self.outputs[view], strict=True)
        errors = np.stack(
            [compute_output_error(output, reference[order]) for output, reference in pairs]
        )
        return float(np.median(errors, 1).max()), float(errors.max())

    def check(
        self,
        run_network: RunNetwork,
        spec: ModelSpec,
        view: View,
        batch_size: int,
        tolerance: float,
        outlier_factor: float = OUTLIER_FACTOR,
    ) -> None:
        """Raise `BackendError` if the median or the maximum error exceeds its limit."""
        median_error, max_error = self.compute_errors(run_network, spec, view, batch_size)
        if median_error > tolerance or max_error > min(outlier_factor * tolerance, MAX_ERROR):
            raise BackendError(
                f"the {view} network failed probe validation at batch size {batch_size}: "
                f"the median cosine distance is {median_error:.2g} "
                f"and the maximum is {max_error:.2g}, with a tolerance of {tolerance:.2g}"
            )


def validate_bundle_outputs(
    run_network: RunNetwork, bundle: Bundle, batch_size: int, outlier_factor: float = OUTLIER_FACTOR
) -> None:
    """Check every view of `bundle` against its probe, with the manifest's tolerances."""
    manifest = bundle.manifest
    probe = ReferenceOutputs.from_bytes(bundle.read_file(PROBE), manifest.spec)
    for view in manifest.spec.views:
        tolerance = manifest.probe_tolerance[view]
        probe.check(run_network, manifest.spec, view, batch_size, tolerance, outlier_factor)


def run_batches(
    run_network: RunNetwork, view: View, pixels: Floats, batches: np.ndarray
) -> list[Floats]:
    runs = [run_network(view, pixels[indices]) for indices in batches]
    return [np.concatenate(parts) for parts in zip(*runs, strict=True)]


def compute_scalar_error(actual: Floats, expected: Floats) -> Floats:
    """Return the cosine distance that a vector with the same relative error would have."""
    with np.errstate(all="ignore"):
        errors = np.log(actual / expected) ** 2 / 2
    return np.where(np.isfinite(errors), errors, 1).astype(np.float32)


def compute_output_error(actual: Floats, expected: Floats) -> Floats:
    """Return each row's cosine distance, or 1 for non-finite values or wrongly scaled logits."""
    if actual.ndim == 1:
        return compute_scalar_error(actual, expected)
    is_logits = actual.ndim == 2
    actual_rows, expected_rows = (
        x.reshape(len(x), -1).astype(np.float64) for x in (actual, expected)
    )
    with np.errstate(all="ignore"):
        if is_logits:  # softmax is invariant to the mean
            actual_rows = actual_rows - actual_rows.mean(1, keepdims=True)
            expected_rows = expected_rows - expected_rows.mean(1, keepdims=True)
        # Append a constant component, because the direction of a near-zero row is only noise.
        constant = np.full((len(actual_rows), 1), 1.0 if is_logits else 1e-12)
        actual_rows = np.hstack([actual_rows, constant])
        expected_rows = np.hstack([expected_rows, constant])
        actual_norms = np.linalg.norm(actual_rows, axis=1)
        expected_norms = np.linalg.norm(expected_rows, axis=1)
        errors = 1 - (actual_rows * expected_rows).sum(1) / (actual_norms * expected_norms)
        if is_logits and abs(np.median(np.log(actual_norms / expected_norms))) > np.log(MAX_SCALE):
            errors[:] = 1
    return np.where(np.isfinite(errors), errors, 1).astype(np.float32)
