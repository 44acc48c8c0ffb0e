"""Display names, and the restriction of a model to listed classes."""

from pathlib import Path

import numpy as np
import pytest

import dualview
from dualview.formats.labels import format_label, read_class_names, select_class_ids
from dualview.inference.backends.host import rank_classes
from dualview_testing import tiny

LABELS = ("035.Purple_Finch", "022.Chuck_will_Widow", "goldfinch, Carduelis carduelis", "10.5mm")


def test_display_name_drops_only_an_ordinal_prefix():
    assert [format_label(label) for label in (LABELS[0], "10.5mm_bolt", "_", "1.Class")] == [
        *("Purple Finch", "10.5mm bolt", "_", "1.Class")
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_file_accepts_typed_names(encoding):
    text = '# local\r\n\r\n purple finch \r\n"Chuck-will\u2019 widow"\r\nGoldfinch\r\n'
    Path("classes.txt").write_bytes(text.encode(encoding))
    assert select_class_ids(LABELS, read_class_names("classes.txt")) == (0, 1, 2)


def test_unknown_name_and_empty_list_are_errors():
    with pytest.raises(dualview.DataError, match=r"'Purpel Finch' \(did you mean 'purple finch'"):
        select_class_ids(LABELS, ["10.5mm", "Purpel Finch"])
    with pytest.raises(dualview.DataError, match="no class names"):
        dualview.load(tiny.BUNDLE, classes=[])


def test_lowest_ranked_classes_are_renormalised():
    logits = np.arange(0, 2000, 2, dtype=np.float32)[None]
    _, top_k = rank_classes(logits, None, 1, 2, np.arange(1000) > 1)
    assert top_k.class_ids.tolist() == [[1, 0]]
    assert top_k.probabilities[0] == pytest.approx([1 / (1 + np.e**-2), 1 / (1 + np.e**2)])


@pytest.mark.parametrize("threshold", [0, 1])
def test_restricted_model_keeps_class_ids(threshold):
    options = {"device": "cpu", "threshold": threshold, "classes": ["Red", "green"]}
    with dualview.load(tiny.BUNDLE, **options) as classifier:
        result = classifier(tiny.draw_shape("blue", 0))
    assert {each[:2] for each in result.top} == {("green", 1), ("red", 2)}
    assert sum(each.confidence for each in result.top) == pytest.approx(1)
