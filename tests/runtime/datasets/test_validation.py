"""Filtering of unreadable images."""

from pathlib import Path

from dualview.datasets import Sample, read_dataset, validation


def test_images_are_checked_in_order_across_batches(shapes, monkeypatch):
    monkeypatch.setattr(validation, "BATCH_SIZE", 4)
    samples = read_dataset(shapes)[:10]
    missing = Sample(Path("missing.png"), "red")
    assert validation.filter_readable_samples([*samples[:4], missing, *samples[4:]]) == samples
