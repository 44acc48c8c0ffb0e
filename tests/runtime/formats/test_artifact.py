"""Validation and atomic writing of checkpoints and bundles."""

import errno
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dualview
from dualview import ModelError
from dualview.formats import artifact
from dualview.formats.bundle import PROBE, Bundle
from dualview_testing import tiny

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(st.text(), children, max_size=3)
    ),
    max_leaves=5,
)


@pytest.fixture(params=[tiny.BUNDLE, tiny.CHECKPOINT], ids=["bundle", "checkpoint"])
def model(request):
    return Path(shutil.copytree(request.param, "model"))


def edit_index(directory, change, update_checksum=False):
    path = next(directory.glob("*.json"))
    index = json.loads(path.read_text())
    change(index)
    if update_checksum:
        body = {k: v for k, v in index.items() if k not in ("format", "version", "checksum")}
        index["checksum"] = artifact.compute_checksum(body)
    path.write_text(json.dumps(index))


def find_largest_file(directory):
    return max(directory.iterdir(), key=lambda path: path.stat().st_size)


def build_modified_bundle():
    bundle = Bundle.open(tiny.BUNDLE)
    contents = {role: bundle.read_file(role) for role in bundle.files} | {PROBE: b"new"}
    return bundle.manifest.model_copy(update={"files": artifact.describe_files(contents)}), contents


@pytest.mark.parametrize(
    ("corrupt", "reason"),
    [
        (lambda m: os.truncate(find_largest_file(m), 99), "truncated or altered: 99 bytes"),
        (lambda m: (f := find_largest_file(m)).write_bytes(f.read_bytes()[::-1]), "was altered"),
        (lambda m: find_largest_file(m).unlink(), "is missing"),
        (lambda m: os.truncate(next(m.glob("*.json")), 99), "cannot be read"),
        (lambda m: edit_index(m, lambda i: i["spec"]["labels"].reverse()), "was altered"),
        (lambda m: edit_index(m, lambda i: i.update(version=99)), "version 99.*upgrade"),
        (lambda m: edit_index(m, lambda i: i["spec"].update(global_size=72), True), "global_size"),
        (lambda m: edit_index(m, lambda i: i.update(files={}), update_checksum=True), "is invalid"),
    ],
)
def test_corruption_is_rejected_with_reason(model, corrupt, reason):
    corrupt(model)
    with pytest.raises(ModelError, match=reason):
        dualview.load(model)


@pytest.mark.parametrize("name", ["../x", "/etc/x", "a/b", "..", "a\\b", "x\n"])
def test_index_cannot_reference_files_outside_its_directory(model, name):
    edit_index(
        model, lambda i: next(iter(i["files"].values())).update(name=name), update_checksum=True
    )
    with pytest.raises(ModelError, match="name: String should match"):
        dualview.load(model)


@pytest.mark.parametrize(
    "change",
    [{"timm_name": "hf-hub:a/b"}, {"timm_args": {"checkpoint_path": "weights.pth"}}],
)
def test_checkpoint_cannot_make_timm_load_external_weights(change):
    model = Path(shutil.copytree(tiny.CHECKPOINT, "model"))
    edit_index(model, lambda i: i["architecture"].update(change), update_checksum=True)
    with pytest.raises(ModelError, match=r"timm_name|unsupported model arguments"):
        dualview.load(model)


@given(st.data())
def test_fuzzed_manifest_opens_or_raises_model_error(data):
    model = Path(shutil.copytree(tiny.BUNDLE, "model", dirs_exist_ok=True))

    def mutate(node):
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 3)):
            mutate(node[key])
        else:
            node[key] = data.draw(JSON_VALUES)

    edit_index(model, mutate, update_checksum=True)
    with suppress(ModelError):
        bundle = Bundle.open(model)
        assert bundle.get_graph("global", "cpu").parent == model
        assert 0 <= bundle.manifest.spec.threshold <= 1


def test_write_replaces_only_artifact_files():
    model = Path(shutil.copytree(tiny.BUNDLE, "model"))
    (model / "notes.txt").write_text("mine")
    artifact.write_artifact(*build_modified_bundle(), model)
    assert Bundle.open(model).read_file(PROBE) == b"new"
    assert len(list(model.glob("probe*"))) == 1 and (model / "notes.txt").read_text() == "mine"


def test_interrupted_write_preserves_previous_artifact(monkeypatch):
    model, (manifest, contents) = (
        Path(shutil.copytree(tiny.BUNDLE, "model")),
        build_modified_bundle(),
    )
    original_paths, original_manifest = sorted(model.iterdir()), Bundle.open(model).manifest
    for failing_step in range(len(contents) + 1):
        steps = iter(range(99))

        def fsync(descriptor, steps=steps, failing_step=failing_step):
            assert (
                Bundle.open(model).manifest == original_manifest
            )  # the state if the process were killed here
            if next(steps) == failing_step:
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match="No space"):
            artifact.write_artifact(manifest, contents, model)
        assert (
            sorted(model.iterdir()) == original_paths
            and Bundle.open(model).manifest == original_manifest
        )


@pytest.mark.parametrize("name", ["photo.jpg", "manifest.json"])
def test_unrelated_directory_is_not_modified(name):
    Path(name).write_text("{}")
    with pytest.raises(ModelError, match="is not a dualview bundle"):
        artifact.write_artifact(*build_modified_bundle(), Path())
    assert os.listdir() == [name]
