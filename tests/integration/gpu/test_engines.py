"""Engine caching and validation, with fake engines whose outputs can be corrupted."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dualview
from dualview.diagnostics.self_test import BUNDLE, run_self_test
from dualview.system.cache import get_cache_directory
from dualview_testing import tiny
from dualview_testing.support import run_command

ENGINE_NAMES = ["global", "local", "crop"]


def load_engines():
    dualview.load(BUNDLE, backend="tensorrt", max_batch=4).close()


def list_cached_engines():
    return [path for path in get_cache_directory("engines").iterdir() if not path.suffix]


def test_concurrent_loads_build_each_engine_once(engines):
    with ThreadPoolExecutor(2) as pool:
        for future in [pool.submit(load_engines), pool.submit(load_engines)]:
            future.result()
    load_engines()
    assert sorted(engines.builds) == sorted(ENGINE_NAMES)


def test_corrupt_stale_and_unloadable_engines_are_rebuilt(engines):
    load_engines()
    for path in list_cached_engines():
        path.write_bytes(path.read_bytes()[:-1])
    load_engines()
    engines.__version__ = "11.1"
    load_engines()
    engines.rejected_plan_count = 1
    load_engines()
    assert engines.builds == [*ENGINE_NAMES * 3, "global"]


@pytest.mark.parametrize(
    "distort",
    [
        lambda output: output * np.nan,
        lambda output: output * 0,
        lambda output: output * 2,
        lambda output: output[..., ::-1],
        lambda output: output[::-1] if len(output) == 3 else output,  # only one batch bucket
    ],
)
def test_an_invalid_engine_is_rejected_and_only_the_failure_is_cached(engines, distort):
    engines.distort = distort
    with pytest.raises(dualview.BackendError, match="global network failed probe validation"):
        load_engines()
    assert all(path.stat().st_size < 1000 for path in list_cached_engines())


def test_an_engine_that_fails_to_enqueue_is_an_error(engines):
    engines.enqueue_succeeds = False
    with pytest.raises(dualview.BackendError, match="global engine failed to run"):
        load_engines()


def test_auto_backend_logs_why_it_falls_back_to_the_cpu(engines, caplog):
    engines.distort = np.zeros_like
    with dualview.load(BUNDLE) as classifier:
        assert classifier.info.device == "cpu"
    assert (
        "running on the CPU, not the GPU: the global network failed probe validation" in caplog.text
    )


def test_export_builds_engines_and_validates_their_accuracy(engines, shapes):
    result = run_command("export", "--model", tiny.BUNDLE, "--data", shapes)
    assert (result.exit_code, engines.builds) == (0, ENGINE_NAMES)
    assert "engines: 30 images, top-1 100.0% -> 100.0%" in result.stderr
    engines.distort = lambda output: output[..., ::-1]
    result = run_command("export", "--model", tiny.BUNDLE, "--data", shapes)
    assert result.exit_code == 1 and "the engines exceed --max-drop" in result.stderr


def test_the_self_test_passes_and_can_fail(engines):
    assert [failure for _, failure in run_self_test(None)] == [None] * 4
    engines.distort = np.zeros_like
    assert [failure is None for _, failure in run_self_test(None)] == [True, True, False, False]


def test_tensorrt_objects_are_destroyed_in_order_with_the_context_current(engines):
    classifier = dualview.load(BUNDLE, backend="tensorrt", max_batch=2)
    classifier.close()
    assert [type_name for type_name, _ in engines.destroyed][3:] == ["Runtime"]
    assert all(in_context for _, in_context in engines.destroyed)


def test_export_saves_the_bundle_if_tensorrt_for_rtx_does_not_support_the_gpu(engines):
    engines.__name__ = "tensorrt_rtx"  # the fake GPU reports an Orin
    engines.ComputeCapability = pytest.importorskip("tensorrt_rtx").ComputeCapability
    result = run_command("export", "--model", tiny.CHECKPOINT, "--fp32")
    assert "TensorRT for RTX does not run on compute capability 8.7" in result.stderr
    assert (result.exit_code, engines.builds) == (0, [])
    assert dualview.load(device="cpu")(tiny.draw_shape("red", 0)).label == "red"
    assert run_command("export", "--model", "dv-bundle").exit_code == 1
