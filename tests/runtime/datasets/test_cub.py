"""Reading of the CUB-200-2011 and NABirds layout."""

from pathlib import Path

from dualview.datasets import read_dataset


def test_nabirds_layout(caplog):
    files = {
        "images": "u-1 0817/a.jpg\r\n\r\nu-2 0817/b.jpg\r\n",
        "image_class_labels": "u-2 817\nu-1 817\n",
        "classes": "0 Birds\n817 Oak Titmouse (Adult)\n",
        "hierarchy": "817 0\n",
        "train_test_split": "u-1 1\nu-2 0\n",
        "bounding_boxes": "u-1 1 2 30 40\n",
    }
    for name, text in files.items():
        Path(f"{name}.txt").write_text(text)
    assert [(str(s.path), s.label, s.split, s.box) for s in read_dataset(Path())] == [
        ("images/0817/a.jpg", "Oak Titmouse (Adult)", "train", (1, 2, 31, 42)),
        ("images/0817/b.jpg", "Oak Titmouse (Adult)", "test", None),
    ]
    assert not caplog.text


def test_real_cub_subset(real_data):
    samples = read_dataset(real_data / "cub40")
    assert (len(samples), sum(s.split == "test" for s in samples)) == (2290, 1090)
    assert (samples[0].label, samples[0].box) == ("001.Black_footed_Albatross", (60, 27, 385, 331))
