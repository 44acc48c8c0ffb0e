import numpy as np
import pytest
import torch

from dualview.inference.reference_outputs import compute_output_error
from dualview_training.calibration.ood import (
    LimitData,
    build_distance,
    compute_class_statistics,
    recover_class_statistics,
    select_limit,
)
from dualview_training.data.calibration_record import CalibrationRecord
from dualview_training.engine.validation import ViewOutputs

WIDTH = 48


def fit_distance(embeddings, labels, class_count):
    return build_distance(compute_class_statistics(embeddings, labels, class_count))


def sample_classes(centers, count_per_class, noise_std, seed):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(len(centers)).repeat(count_per_class)
    noise = torch.randn(len(labels), WIDTH, generator=generator) * noise_std / WIDTH**0.5
    return centers[labels] + noise, labels


@pytest.mark.parametrize(
    ("noise_std", "validation_count"), [(0.5, 200), (0.5, 1), (0.001, 2), (0, 2)]
)
def test_limit_accepts_known_classes_and_rejects_others_for_small_or_uniform_sets(
    noise_std, validation_count
):
    centers = torch.eye(WIDTH)[:3]
    distance = fit_distance(*sample_classes(centers, 100, noise_std, 0), 3)
    distances = distance(sample_classes(centers, validation_count, noise_std, 1)[0])
    limit = select_limit(distances, 3 * validation_count, WIDTH, distance(torch.eye(WIDTH)[3:]))
    deployment = sample_classes(centers, 200, 0.45, 2)[0]
    assert (distance(deployment) <= limit).float().mean() > 0.98
    assert (distance(sample_classes(torch.eye(WIDTH)[3:], 5, 0.45, 3)[0]) > limit).all()


def test_two_classes_of_five_images_still_reject_unrelated_embeddings():
    centers, unrelated = torch.eye(WIDTH).split([2, WIDTH - 2])
    distance = fit_distance(*sample_classes(centers, 4, 0.3, 0), 2)
    negatives, backgrounds = (
        distance(sample_classes(unrelated, 2, 0.3, seed)[0]) for seed in (1, 2)
    )
    limit = select_limit(distance(sample_classes(centers, 1, 0.3, 3)[0]), 2, WIDTH, negatives)
    assert distance(sample_classes(centers, 100, 0.45, 4)[0]).max() < limit < backgrounds.min()


@pytest.mark.parametrize("recovered_count", [0, 120])
def test_three_outliers_do_not_outweigh_120_validation_images(recovered_count):
    def build_outputs(count_per_class, noise_std):
        embeddings, labels = sample_classes(centers, count_per_class, noise_std, 1)
        return ViewOutputs(len(labels), [], [embeddings], labels, 0.5)

    centers = torch.eye(WIDTH)[:3]
    statistics = compute_class_statistics(*sample_classes(centers, 100, 0.5, 0), 3)
    negatives = [-centers]
    earlier = build_outputs(40, 0.5)
    before = LimitData(None, earlier, negatives, CalibrationRecord()).fit_limit(
        statistics, "global"
    )
    record = CalibrationRecord({"distance_limit_global": before}, (), 120, recovered_count)
    data = LimitData(earlier if recovered_count else None, build_outputs(1, 5), negatives, record)
    assert before < data.fit_limit(statistics, "global") < 1.02 * before


def test_distance_is_mahalanobis_to_the_nearest_mean():
    embeddings, labels = sample_classes(torch.eye(WIDTH)[:3], 200, 0.8, 0)
    normalized = torch.nn.functional.normalize(embeddings).double().numpy()
    means = np.array([normalized[labels == label].mean(0) for label in range(3)])
    covariance = np.cov((normalized - means[labels]).T, bias=True)
    inverse = np.linalg.inv(0.9 * covariance + 0.1 * covariance.trace() / WIDTH * np.eye(WIDTH))
    differences = normalized[:, None] - means
    expected = np.einsum("ncd,de,nce->nc", differences, inverse, differences).min(1) ** 0.5
    np.testing.assert_allclose(fit_distance(embeddings, labels, 3)(7 * embeddings), expected, 1e-4)


def test_class_statistics_are_recovered_from_the_distance_module():
    statistics = compute_class_statistics(*sample_classes(torch.eye(WIDTH)[:3], 200, 0.8, 0), 3)
    torch.testing.assert_close(
        recover_class_statistics(build_distance(statistics, 9), 9), statistics, atol=1e-6, rtol=0
    )


def test_probe_validation_detects_an_incorrect_distance():
    errors = compute_output_error(np.float32([1, 1.2, np.nan, 0]), np.ones(4, np.float32))
    assert errors[0] == 0 and (errors[1:] > 0.01).all()
