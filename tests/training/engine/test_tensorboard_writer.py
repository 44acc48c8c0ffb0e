from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dualview_training.engine.tensorboard_writer import TensorBoardWriter


def test_tensorboard_reads_the_scalars_and_discards_steps_that_a_resumed_run_repeats():
    writer = TensorBoardWriter(Path("run"), 1)
    writer.add_scalars({"loss": 3}, 10)
    writer.add_scalars({"loss": 2}, 20)
    TensorBoardWriter(Path("run"), 11).add_scalars({"loss": 1}, 20)
    events = EventAccumulator("run").Reload().Scalars("loss")
    assert [(event.step, event.value) for event in events] == [(10, 3), (20, 1)]
