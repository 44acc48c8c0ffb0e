"""The self-test of `dv-doctor`."""

from dualview_testing.support import run_command


def test_the_self_test_fails_if_the_requested_gpu_is_absent():
    assert "pass  The CPU" in run_command("doctor", "--self-test", "--device", "cpu").stdout
    result = run_command("doctor", "--self-test", "--device", "cuda:99")
    assert result.exit_code == 1 and result.stdout.count("FAIL") == 3
