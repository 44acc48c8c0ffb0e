"""The stages of a job: scan, plan, classify and write."""

import logging
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path

from dualview.batch.output import check_output, write_output
from dualview.batch.planning import generate_tasks, plan_sites
from dualview.batch.progress import create_progress
from dualview.batch.records import JobConfig, Task, TaskResult
from dualview.batch.scanning import synchronize_detections, synchronize_files
from dualview.batch.state import STATE_SUFFIX, JobState, open_state

log = logging.getLogger(__name__)
Executor = Callable[[JobConfig, Iterable[Task]], Generator[TaskResult, None, None]]


def run_job(
    config: JobConfig,
    directories: Sequence[Path],
    output_path: Path,
    executor: Executor,
    *,
    detections: Path | None = None,
    overwrite: bool = False,
) -> int:
    """Classify the files that the job's state lacks, and return the number of failed files.

    Args:
        config: The job's settings.
        directories: The absolute directories to search, at or below `config.root`.
        output_path: The file to write. Outputs that differ only in suffix share one state.
        executor: Runs the tasks.
        detections: The file that `config.detector` describes.
        overwrite: Whether to replace a foreign output, and to discard results that conflict.

    Raises:
        DualViewError: The job cannot run, or would lose data and `overwrite` is False.
    """
    with open_state(output_path.with_suffix(STATE_SUFFIX)) as state:
        check_output(state, output_path, overwrite)
        state.apply_settings(config.get_result_settings(), overwrite)
        synchronize_files(state, config.root, directories, overwrite)
        if detections:
            synchronize_detections(state, config.root, detections)
        plan_sites(state, config)
        classify_pending_files(state, config, executor)
        # Checked again, because the file may have been edited while the job ran.
        if check_output(state, output_path, overwrite):
            log.info("%s is up to date", output_path)
        else:
            write_output(state, config, output_path)
            log.info("wrote %s", output_path)
        if failed_count := state.count_files("NOT is_done"):
            log.warning("failed files, which have the status error: %d", failed_count)
        return failed_count


def classify_pending_files(state: JobState, config: JobConfig, executor: Executor) -> None:
    file_count = state.count_files()
    pending_count = state.count_files("NOT is_done")
    log.info("%d files, %d to classify", file_count, pending_count)
    if not pending_count:
        return
    started_at = time.perf_counter()
    try:
        with (
            create_progress("classifying", file_count, file_count - pending_count) as progress,
            closing(executor(config, generate_tasks(state, config))) as results,
        ):
            for result in results:
                state.save_result(result)
                for name, observation in result.observations.items():
                    if observation.error is not None:
                        log.error("%s: %s", name, observation.error)
                progress.update(len(result.observations))
    except KeyboardInterrupt:
        done_count = state.count_files("is_done")
        log.info("%d of %d files are saved; repeat the command to resume", done_count, file_count)
        raise
    seconds = time.perf_counter() - started_at
    log.info(
        "classified %d files in %.1f s (%.1f files/s)",
        *(pending_count, seconds, pending_count / seconds),
    )
