"""Evaluation, training and export decide as `Classifier.predict` does."""

from statistics import fmean

import cv2
import numpy as np
import pytest
import torch

import dualview
from dualview.datasets import Sample
from dualview.evaluation.sample_results import evaluate_samples
from dualview.evaluation.thresholds import sweep_thresholds
from dualview.inference.backends.pytorch.backend import TorchNetworks
from dualview.models.checkpoints import load_checkpoint, save_checkpoint
from dualview_export.validation import accuracy
from dualview_testing import tiny
from dualview_training.augmentation.transforms import Augmentation
from dualview_training.calibration.model_calibration import calibrate_confidence
from dualview_training.data.calibration_record import CalibrationRecord
from dualview_training.engine.forward import TrainingForward
from dualview_training.engine.metrics import compute_validation_metrics
from dualview_training.engine.validation import predict_samples, score_views

pytestmark = pytest.mark.slow

IMAGE_SIDE = 72  # too small for a search, which only deployment runs


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """Discs that fade into the background, for a spread of confidences and distances."""
    directory = tmp_path_factory.mktemp("faded")
    samples = []
    for index, label in enumerate(20 * list(tiny.COLORS)):
        image = tiny.draw_shape(label, index, IMAGE_SIDE, IMAGE_SIDE)
        samples.append(Sample(directory / f"{index}.png", label))
        cv2.imwrite(str(samples[-1].path), np.uint8(120 + (image - 120.0) * (1 - index / 70)))
    return samples


def predict_outputs(network, samples):
    return predict_samples(
        TrainingForward(network, torch.device("cpu"), Augmentation.create_identity()), samples, 0
    )


@pytest.fixture
def network(samples):
    """A model whose OOD limits are rescaled so that the samples reach each branch of the rule."""
    network = load_checkpoint(tiny.GOLDEN / "checkpoint-v3")
    embeddings = predict_outputs(network, samples).embeddings
    scores = score_views(network, embeddings)
    for distance, view, quantile in zip(
        network.distances.values(), scores, (0.85, 0.4), strict=True
    ):
        limit = float(np.quantile(view.distances, quantile))
        distance.whitening.data /= limit
        distance.centres.data /= limit
    network.spec = network.spec.copy_with(
        threshold=float(np.median(scores[0].probabilities.max(1)))
    )
    return network


def load_as_classifier(network, directory, **options):
    save_checkpoint(network, directory / "model")
    return dualview.load(directory / "model", backend="torch", device="cpu", **options)


def measure_deployed(classifier, samples):
    """Return top-1, the escalation rate and the unknown rate."""
    results = classifier.predict([cv2.imread(str(sample.path)) for sample in samples])
    assert all(result.looks == result.views for result in results)
    return (
        fmean(r.label == s.label for r, s in zip(results, samples, strict=True)),
        fmean(result.views == 2 for result in results),
        fmean(result.label is None for result in results),
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"threshold": 0}, {"threshold": 1}, {"min_confidence": 0.9}, {"closed_set": True}],
)
def test_the_threshold_table_matches_deployment(network, samples, tmp_path, options):
    with load_as_classifier(network, tmp_path, **options) as classifier:
        top1, escalation_rate, _ = measure_deployed(classifier, samples)
        sample_results = evaluate_samples(classifier, samples)
    (row,) = sweep_thresholds(
        sample_results, [classifier.spec.threshold], options.get("min_confidence", 0)
    )
    assert (row.top1, row.escalation_rate) == pytest.approx((top1, escalation_rate))


def test_validation_and_the_export_validator_match_deployment(
    network, samples, tmp_path, monkeypatch
):
    with load_as_classifier(network, tmp_path) as classifier:
        top1, escalation_rate, unknown_rate = measure_deployed(classifier, samples)
        sample_results = evaluate_samples(classifier, samples)
    assert 0 < unknown_rate < escalation_rate < 1
    assert any(r.escalated and r.local_distance > 1 and r.is_correct() for r in sample_results)
    assert any(not r.escalated and r.local_distance > 1 for r in sample_results)

    metrics = compute_validation_metrics(network, predict_outputs(network, samples))
    assert (metrics["top1"], metrics["escalation_rate"]) == pytest.approx((top1, escalation_rate))

    monkeypatch.setattr(accuracy, "OOD_THRESHOLD_SOFTNESS", 1e-9)
    backend = accuracy.create_host_backend(TorchNetworks(network), network.spec, "fp32")
    export_metrics = accuracy.AccuracyValidator.from_reference(backend, samples).measure_accuracy(
        backend
    )
    actual = export_metrics.top1, export_metrics.escalation_rate, export_metrics.unknown_rate
    assert actual == pytest.approx((top1, escalation_rate, unknown_rate))


@pytest.mark.parametrize(("max_rate", "expected"), [(0.05, 0), (0.5, 0.5), (0.8, 0.8)])
def test_max_escalation_counts_escalation_by_distance(
    network, samples, tmp_path, max_rate, expected
):
    calibrate_confidence(network, predict_outputs(network, samples), max_rate, CalibrationRecord())
    with load_as_classifier(network, tmp_path) as classifier:
        assert measure_deployed(classifier, samples)[1] == pytest.approx(expected)
