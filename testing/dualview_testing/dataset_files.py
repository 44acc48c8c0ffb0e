"""Helpers that write and read small data sets in the working directory."""

from pathlib import Path

from dualview.datasets import read_dataset


def read_csv_text(text, encoding="utf-8"):
    Path("labels.csv").write_bytes(text.encode(encoding))
    return [(str(s.path), s.label) for s in read_dataset(Path("labels.csv"))]


def touch_files(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def list_samples(data):
    return [(str(s.path), s.label, s.split) for s in read_dataset(Path(data))]
