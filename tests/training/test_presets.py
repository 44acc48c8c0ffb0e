import pytest

from dualview_testing.support import run_command
from dualview_training.config import TrainingConfig
from dualview_training.presets import VIT_TINY, build_config


def test_options_without_a_preset_keep_the_shared_encoder():
    assert build_config(None, {"size": 288}) == TrainingConfig(size=288)


def test_options_override_the_preset():
    assert build_config("fast", {"size": 288}) == TrainingConfig(VIT_TINY, 288)
    assert build_config("fast", {"backbone": "x"}).backbone == "x"
    assert build_config(None, {"local_backbone": "x"}).backbone == VIT_TINY


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--single-view", "--preset", "fast"], "--preset cannot be used with --single-view"),
        (["--single-view", "--local-backbone", "x"], "--local-backbone cannot be used"),
        (["--local-backbone", "x", "--no-contrastive"], "--contrastive applies only to a shared"),
        (["--from", ".", "--preset", "fast"], "the checkpoint sets --preset"),
    ],
)
def test_conflicting_options_are_usage_errors(options, message):
    result = run_command("train", "data", *options)
    assert result.exit_code == 2 and message in result.stderr
