"""Switching to a replaced model."""

import shutil
import weakref
from functools import partial
from pathlib import Path

import dualview
from dualview import Result, Visit
from dualview.server.model_manager import ModelManager
from dualview_testing import tiny
from dualview_testing.support import write_video


def create_manager(classes=None):
    shutil.copytree(tiny.BUNDLE, "bundle")
    load_model = partial(dualview.load, backend="onnxruntime", classes=classes, closed_set=True)
    return ModelManager(load_model("bundle"), load_model, classes)


def poll_until_stable(models):
    models.poll_files()
    models.poll_files()


def test_stream_continues_on_a_valid_model_and_ignores_a_damaged_one():
    models = create_manager()
    old_id, old_classifier = models.classifier.model_id, weakref.ref(models.classifier)
    stream = models.classifier.stream(write_video("a.mp4", ["red"] * 20))
    events = [next(stream.events()) for _ in range(8)]
    shutil.copytree(tiny.GOLDEN / "bundle-v1", "bundle", dirs_exist_ok=True)
    (graph,) = tiny.GOLDEN.glob("bundle-v1/global.cpu.*")
    Path("bundle", graph.name).write_bytes(b"truncated")
    poll_until_stable(models)
    assert models.classifier.model_id == old_id and "truncated" in models.reload_error
    shutil.copy(graph, "bundle")
    poll_until_stable(models)
    assert models.classifier.model_id != old_id and not models.reload_error
    assert old_classifier() is None
    events += stream.events()
    assert [each.frame for each in events if isinstance(each, Result)] == list(range(20))
    visit_models = {each.model for each in events if isinstance(each, Visit) and each.finished}
    assert visit_models == {old_id, models.classifier.model_id}


def test_deleted_bundle_is_not_loaded_as_a_model_name():
    models = create_manager()
    loaded_names = []
    models.load_model = loaded_names.append
    shutil.rmtree("bundle")
    poll_until_stable(models)
    assert "bundle no longer exists" in models.reload_error and not loaded_names


def test_edited_classes_file_is_applied_only_if_it_is_valid():
    path = Path("classes.txt")
    path.write_text("red")
    models = create_manager(path)
    for text, expected_label in (("purple", "red"), ("green", "green")):
        path.write_text(text)
        poll_until_stable(models)
        assert models.classifier(tiny.draw_shape("blue", 0)).label == expected_label
        assert ("'purple'" in models.reload_error) == (text == "purple")
