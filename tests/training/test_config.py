from dualview_training.config import TrainingConfig


def test_small_data_set_gets_more_epochs_and_smaller_batches():
    assert [TrainingConfig().select_epoch_count(steps) for steps in (1, 10, 33, 170)] == [
        60,
        25,
        8,
        8,
    ]
    assert [TrainingConfig().select_batch_size(count) for count in (5, 999, 1000)] == [5, 16, 32]
