"""Recovery from engines that fail validation or cannot be built, with the fake TensorRT."""

import pytest

import dualview
from dualview.diagnostics.self_test import BUNDLE
from dualview.errors import GpuMemoryError
from dualview.inference.backends.tensorrt.strategies import BUILD_STRATEGIES
from dualview.system.cache import get_cache_directory
from dualview_testing import tiny

STRATEGY_NAMES = [strategy.name for strategy in BUILD_STRATEGIES]
FRAME = tiny.draw_shape("red", 0)


def classify_on_gpu(bundle=BUNDLE):
    with dualview.load(bundle, backend="tensorrt", max_batch=1, threshold=1) as classifier:
        return classifier(FRAME), classifier.info


def fail_builds(engines, predicate, error):
    def on_build(name, strategy):
        if predicate(name, strategy):
            raise error

    engines.on_build = on_build


@pytest.mark.parametrize("faulty_count", [1, 2, 3])
def test_the_first_passing_strategy_is_cached_and_logged(engines, caplog, faulty_count):
    engines.faulty_strategies = set(STRATEGY_NAMES[:faulty_count])
    for _ in range(2):
        caplog.clear()
        result, info = classify_on_gpu()
        assert (result.label, info.precision) == ("red", "fp32" if faulty_count == 3 else "fp16")
        assert f"global engine is built with {STRATEGY_NAMES[faulty_count]}" in caplog.text
    attempt_count = faulty_count + 1
    assert engines.builds == ["global"] * attempt_count + ["local"] * attempt_count + ["crop"]


def test_failed_validation_deletes_the_timing_cache(engines):
    classify_on_gpu(tiny.BUNDLE)
    assert list(get_cache_directory("timing").iterdir())
    engines.faulty_strategies = {STRATEGY_NAMES[0]}
    classify_on_gpu()
    assert not list(get_cache_directory("timing").iterdir())


def test_a_failed_build_moves_to_the_next_strategy(engines, caplog):
    error = dualview.BackendError("no tactic")
    fail_builds(engines, lambda _, strategy: strategy.name == STRATEGY_NAMES[0], error)
    assert classify_on_gpu()[0].label == "red"
    assert f"{STRATEGY_NAMES[1]}, which may be slower, because no tactic" in caplog.text


@pytest.mark.parametrize("change", ["tensorrt", "gpu", "bundle"])
def test_a_total_failure_is_cached_until_the_key_changes(engines, monkeypatch, change):
    engines.faulty_strategies = set(STRATEGY_NAMES)
    for _ in range(2):
        with pytest.raises(
            dualview.BackendError, match=r"failed probe validation.*3 more conservative"
        ):
            classify_on_gpu()
        engines.faulty_strategies = set()
    assert engines.builds == ["global"] * 4
    if change == "tensorrt":
        engines.__version__ = "11.1"
    elif change == "gpu":
        monkeypatch.setenv("FAKE_CUDA_MULTIPROCESSORS", "8")
    assert classify_on_gpu(tiny.BUNDLE if change == "bundle" else BUNDLE)[0].label == "red"


def test_an_out_of_memory_failure_is_not_cached(engines, caplog):
    fail_builds(engines, lambda *_: len(engines.builds) == 1, GpuMemoryError("out of memory"))
    for is_fallback in (True, False):
        caplog.clear()
        assert classify_on_gpu()[0].label == "red"
        assert ("slower" in caplog.text) == is_fallback


def test_a_temporary_failure_to_deserialize_keeps_the_cached_engine(engines):
    classify_on_gpu()
    engines.rejected_plan_count = 1 + len(STRATEGY_NAMES)
    with pytest.raises(dualview.BackendError, match="may be out of memory"):
        classify_on_gpu()
    build_count = len(engines.builds)
    assert classify_on_gpu()[0].label == "red" and len(engines.builds) == build_count


def test_a_fault_that_corrupts_the_context_rules_out_one_strategy(engines, fake_driver, caplog):
    engines.on_build = lambda *_: fake_driver.fake_cuda_fail_with(700)
    with pytest.raises(dualview.BackendError, match="ILLEGAL_ADDRESS"):
        classify_on_gpu()
    engines.on_build = lambda *_: None
    fake_driver.fake_cuda_fail_with(0)  # as a restart does
    assert classify_on_gpu()[0].label == "red"
    assert f"global engine is built with {STRATEGY_NAMES[1]}" in caplog.text


@pytest.mark.parametrize("fault", ["build", "bindings", "memory", "output"])
def test_a_failed_crop_engine_falls_back_to_direct_launches(
    engines, plugin_module, monkeypatch, caplog, fault
):
    if fault == "output":
        monkeypatch.setattr(plugin_module.CropPlugin, "enqueue", lambda *_: None)
    else:
        error_types = {"memory": GpuMemoryError, "bindings": AttributeError}
        error_type = error_types.get(fault, dualview.BackendError)
        fail_builds(engines, lambda name, _: name == "crop", error_type("cannot build"))
    with dualview.load(BUNDLE, backend="onnxruntime", threshold=1) as cpu:
        expected = cpu(FRAME)
    for _ in range(2):
        caplog.clear()
        actual, _ = classify_on_gpu()
        assert (actual.label, actual.box) == (expected.label, expected.box)
        (warning,) = [record for record in caplog.records if record.levelname == "WARNING"]
        assert "launching the crop kernels directly" in warning.message
    assert engines.builds.count("crop") == (2 if fault == "memory" else 1)


def test_caches_are_keyed_by_multiprocessor_count_and_memory_size(engines, monkeypatch):
    for count, memory_mib in [(16, 65536), (8, 65536), (8, 32768), (16, 65530)]:
        monkeypatch.setenv("FAKE_CUDA_MULTIPROCESSORS", str(count))
        monkeypatch.setenv("FAKE_CUDA_MEMORY_MIB", str(memory_mib))
        classify_on_gpu()
    assert engines.builds.count("global") == len(list(get_cache_directory("timing").iterdir())) == 3
