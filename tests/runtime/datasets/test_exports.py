"""Reading of Roboflow, Label Studio and Kaggle exports."""

from pathlib import Path

import pytest

from dualview.datasets import read_dataset
from dualview.errors import DataError
from dualview_testing.dataset_files import list_samples, read_csv_text, touch_files


def test_roboflow_export(caplog):
    for split, cells in (("train", "1, 0, 0"), ("valid", "0, 1, 0")):
        touch_files(f"d/{split}/a.jpg")
        table = f"filename, label, wren, Unlabeled, notes\na.jpg, {cells}, seen\nb.jpg, 0, 0, 1\n"
        Path(f"d/{split}/_classes.csv").write_text(table)
    assert list_samples("d") == [
        ("d/train/a.jpg", "label", "train"),
        ("d/valid/a.jpg", "wren", "val"),
    ]
    assert "1 images have no label" in caplog.text
    for cells, message in [("1,1", "line 2.*'a' and 'b'"), ("2,0", "line 2.*'2', not 0 or 1")]:
        Path("d/train/_classes.csv").write_text(f"filename,a,b\na.jpg,{cells}\n")
        with pytest.raises(DataError, match=message):
            list_samples("d")


@pytest.mark.parametrize(
    ("url", "file"),
    [
        ("/data/upload/1/0a1b2c3d-a.jpg", "upload/1/0a1b2c3d-a.jpg"),
        ("/data/upload/1/0a1b2c3d-a.jpg", "media/upload/1/0a1b2c3d-a.jpg"),
        ("/data/upload/1/0a1b2c3d-a.jpg", "images/a.jpg"),
        ("/data/local-files/?d=store/images/a%20b.jpg", "images/a b.jpg"),
        ("http://127.0.0.1:1/bucket/a.jpg?signature=x", "a.jpg"),
    ],
)
def test_label_studio_export(url, file):
    touch_files(file)
    assert read_csv_text(f"choice,id,image\nwren,1,{url}\n,2,skipped.jpg\n") == [(file, "wren")]
    assert list_samples(".") == [(file, "wren", "train")]
    with pytest.raises(DataError, match="the labels 'a' and 'b'"):
        read_csv_text(f'choice,image\n"{{""choices"": [""a"", ""b""]}}",{url}\n')


@pytest.mark.parametrize(
    "text",
    ["image_id,label\n1.5,wren", "id,breed\n1.5.png,wren", "image_id,tit,wren,is_test\n1.5,0,1,0"],
)
def test_kaggle_ids_resolve_in_directory_named_after_table(text):
    touch_files("d/train_images/1.5.png", "d/test_images/1.5.png", "d/sample_submission.csv")
    Path("d/train.csv").write_text(text)
    assert (
        list_samples("d")
        == list_samples("d/train.csv")
        == [("d/train_images/1.5.png", "wren", "train")]
    )


@pytest.mark.parametrize("name", ["roboflow", "label-studio", "ids"])
def test_real_exports_from_bug_reports(real_data, name):
    samples = read_dataset(real_data / "formats/reported" / name)
    assert sorted((s.path.name[0], s.label) for s in samples if s.path.is_file()) == (
        [("f", "finch")] * 3 + [("w", "wren")] * 3
    )
