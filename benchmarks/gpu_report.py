"""Run every check on a GPU machine, and write the results to one Markdown report.

This runs before anything is installed, so it uses only the standard library.
"""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.commands import build_dv_command

ROOT = Path(__file__).parents[1]
PACKAGE_DIRECTORIES = ("trt_plugins", "runtime", "training", "export", "testing", ".")
SELF_TEST_BUNDLE = ROOT / "runtime/dualview/data/self-test"
KERNEL_TESTS = "tests/integration/gpu/test_kernels.py"
TOTAL_TIMEOUT_SECONDS = 19 * 60
CONTEXT_LINE_COUNT = 60  # reported from each end of a command's output
# Programs for `run_python`, since this module cannot import the packages that they use.
PRINT_GPU_EXTRA = "from dualview.system.hardware import get_gpu_extra; print(get_gpu_extra())"
PRINT_TORCH_HAS_GPU = "import torch; print(torch.cuda.is_available())"
PRINT_HAS_TENSORRT = (
    "from dualview.inference.backends.tensorrt.library import find_tensorrt_package"
    "; print(bool(find_tensorrt_package()))"
)
Command = Sequence[object]


@dataclass(frozen=True)
class StepCommands:
    """Generates the commands of each step.

    The methods are generators because a command can depend on the results of earlier ones.

    Attributes:
        work_directory: Holds the checkpoint, the bundle and the generated sample data.
        data: A data set with a test split, or None to generate one.
        videos: The videos to run on, or an empty list to generate one.
        backbone: A timm name or directory, or None for the default.
        input_size: The `--size` to train with, in pixels.
        quick: Whether to run each timing only once.
    """

    work_directory: Path
    data: Path | None
    videos: list[Path]
    backbone: str | None
    input_size: int
    quick: bool

    def install_packages(self) -> Iterator[Command]:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--editable"]
        yield [*pip, ROOT]
        # Separately, so that TensorRT is installed on a board where the last command fails.
        yield [*pip, f"{ROOT}[{run_python(PRINT_GPU_EXTRA)}]"]
        yield [*pip, f"{ROOT}[gpu-report]"]

    def describe_machine(self) -> Iterator[Command]:
        yield build_dv_command("doctor")

    def run_self_test(self) -> Iterator[Command]:
        yield build_dv_command("doctor", "--self-test")

    def run_tests(self) -> Iterator[Command]:
        yield build_pytest_command("tests/integration/gpu")

    def run_sanitizers(self) -> Iterator[Command]:
        program = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
        pytest_command = build_pytest_command(KERNEL_TESTS)
        for tool in ("memcheck", "racecheck"):
            yield [program, "--tool", tool, "--error-exitcode", 1, *pytest_command]

    def train_model(self) -> Iterator[Command]:
        yield from self._generate_sample_data()
        options = "--out", self._checkpoint, "--overwrite", "--epochs", 1, "--size", self.input_size
        yield build_dv_command("train", self._dataset, *options, *self._backbone_options)

    def export_model(self) -> Iterator[Command]:
        options = "--model", self._checkpoint, "--out", self._bundle, "--overwrite"
        yield build_dv_command("export", *options)

    def classify_images(self) -> Iterator[Command]:
        yield from self._generate_sample_data()
        images = self.data or ROOT / "runtime/dualview/data/sample.jpg"
        for model in self._list_models():
            yield build_dv_command("run", images, "--model", model, "--device", "cuda")
            for device in ("cuda", "cpu") if model != SELF_TEST_BUNDLE else ():
                yield build_dv_command("eval", self._dataset, "--model", model, "--device", device)

    def classify_videos(self) -> Iterator[Command]:
        yield from self._generate_sample_data()
        videos = self.videos or [self._sample_directory / "pan.mp4"]
        for model in self._list_models():
            yield build_dv_command("run", *videos, "--model", model, "--device", "cuda")

    def run_benchmarks(self) -> Iterator[Command]:
        duration_options: Command = ["--seconds", 0] if self.quick else []
        for model in self._list_models():
            options = "--model", model, "--device", "cuda", "--max-batch", 1
            yield build_dv_command("bench", *options, *duration_options)
        command = sys.executable, "-m", "benchmarks.gpu", self._dataset, self._checkpoint
        batch_size = 2 if self.quick else 32
        yield [*command, *self._backbone_options, *duration_options, "--batch", batch_size]

    @property
    def _sample_directory(self) -> Path:
        return self.work_directory / "sample-data"

    @property
    def _dataset(self) -> Path:
        return self.data or self._sample_directory / "data"

    @property
    def _checkpoint(self) -> Path:
        return self.work_directory / "dual"

    @property
    def _bundle(self) -> Path:
        return self.work_directory / "dual-fp16"

    @property
    def _backbone_options(self) -> Command:
        return ["--backbone", self.backbone] if self.backbone else []

    def _generate_sample_data(self) -> Iterator[Command]:
        if not self._sample_directory.exists():
            yield [sys.executable, "-m", "benchmarks.sample_data", self._sample_directory]

    def _list_models(self) -> list[Path]:
        """Return one model per GPU backend.

        If training or export failed, TensorRT runs the self-test bundle instead.
        """
        models = []
        if self._checkpoint.exists() and run_python(PRINT_TORCH_HAS_GPU) == "True":
            models.append(self._checkpoint)
        if run_python(PRINT_HAS_TENSORRT) == "True" or not models:
            models.append(self._bundle if self._bundle.exists() else SELF_TEST_BUNDLE)
        return models


# Each step's commands, and its weight in the division of the remaining time. Time that a step
# does not use goes to the later steps.
STEPS: dict[str, tuple[Callable[[StepCommands], Iterator[Command]], int]] = {
    "install": (StepCommands.install_packages, 10),
    "machine": (StepCommands.describe_machine, 1),
    "self-test": (StepCommands.run_self_test, 3),
    "tests": (StepCommands.run_tests, 6),
    "sanitizers": (StepCommands.run_sanitizers, 3),
    "train": (StepCommands.train_model, 2),
    "export": (StepCommands.export_model, 4),
    "photographs": (StepCommands.classify_images, 3),
    "video": (StepCommands.classify_videos, 1),
    "benchmark": (StepCommands.run_benchmarks, 7),
}


def build_pytest_command(path: str) -> Command:
    return [sys.executable, "-m", "pytest", "-q", "-ra", "--tb=short", ROOT / path]


def run_python(program: str) -> str:
    """Return the standard output of `program`, whether or not it succeeds."""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    return process.stdout.strip()


def run_command(arguments: list[str], log_path: Path, deadline: float) -> str | None:
    """Run a command until `deadline`, a `time.monotonic` value, with its output in `log_path`.

    Returns:
        The reason for the failure, or None on success.
    """
    with log_path.open("w") as log_file:
        try:
            process = subprocess.Popen(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,
            )
        except OSError as error:
            return f"cannot start: {error.strerror}"
    try:
        exit_status = process.wait(max(0, deadline - time.monotonic()))
    except subprocess.TimeoutExpired:
        return "timed out"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # child processes would hold GPU memory
        process.wait()
    return f"exit status {exit_status}" if exit_status else None


def run_step(
    name: str, commands: Iterator[Command], work_directory: Path, timeout_seconds: float
) -> bool:
    """Run every command, write the step's report section, and return whether all succeeded."""
    started_at = time.monotonic()
    log_path = work_directory / "output.log"
    failures = []
    transcript = []
    for command in commands:
        arguments = list(map(str, command))
        failure = run_command(arguments, log_path, started_at + timeout_seconds)
        transcript.append(f"$ {shlex.join(arguments)}")
        transcript += truncate_output(log_path.read_text(errors="replace"))
        if failure:
            failures.append(failure)
            transcript.append(f"FAILED: {failure}")
    status = f"FAILED ({failures[0]})" if failures else "passed"
    title = f"{name}: {status} in {time.monotonic() - started_at:.0f} s"
    print(title, flush=True)
    section = "\n".join([f"## {title}", "", "```", *transcript, "```\n"])
    (work_directory / f"{name}.md").write_text(section)
    return not failures


def truncate_output(output: str) -> list[str]:
    """Return the first and last `CONTEXT_LINE_COUNT` lines, each cut to 300 characters."""
    lines = [line[:300] for line in output.splitlines()]
    if len(lines) <= 2 * CONTEXT_LINE_COUNT:
        return lines
    placeholder = f"[{len(lines) - 2 * CONTEXT_LINE_COUNT} lines omitted]"
    return [*lines[:CONTEXT_LINE_COUNT], placeholder, *lines[-CONTEXT_LINE_COUNT:]]


def write_report(report_path: Path, work_directory: Path) -> None:
    """Combine the sections of this run and of earlier runs, with local paths shortened."""
    section_paths = [work_directory / f"{name}.md" for name in STEPS]
    sections = [path.read_text() for path in section_paths if path.exists()]
    summary = [section.partition("\n")[0].replace("##", "-", 1) for section in sections]
    text = "\n".join(["# dualview GPU report", "", *summary, "", *sections])
    report_path.write_text(text.replace(f"{ROOT}/", "").replace(f"{Path.home()}/", "~/"))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"any of {', '.join(STEPS)}; all by default")
    parser.add_argument("--no-install", action="store_true", help="use the installed packages")
    parser.add_argument("--out", type=Path, default=Path("gpu-report.md"), help="the report's path")
    parser.add_argument("--data", type=Path, help="a data set with a test split")
    parser.add_argument(
        "--video", type=Path, action="append", default=[], help="a video file; repeatable"
    )
    parser.add_argument("--backbone", help="a timm model's name or directory")
    parser.add_argument("--size", type=int, default=224, help="the input size, in pixels")
    parser.add_argument("--quick", action="store_true", help="run each timing only once")
    parser.add_argument(
        "--seconds", type=float, default=TOTAL_TIMEOUT_SECONDS, help="the timeout for all steps"
    )
    options = parser.parse_args()
    if unknown_steps := set(options.steps) - STEPS.keys():
        parser.error(
            f"no such step: {', '.join(sorted(unknown_steps))}; choose from {', '.join(STEPS)}"
        )
    return options


def main() -> None:
    options = parse_arguments()
    step_names = [name for name in STEPS if name in (options.steps or STEPS)]
    if options.no_install and "install" in step_names:
        step_names.remove("install")
    work_directory = options.out.with_name(f"{options.out.stem}-work").resolve()
    if not options.steps:
        for name in STEPS:
            (work_directory / f"{name}.md").unlink(missing_ok=True)
    work_directory.mkdir(parents=True, exist_ok=True)
    paths = [*(str(ROOT / name) for name in PACKAGE_DIRECTORIES), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    step_commands = StepCommands(
        work_directory, options.data, options.video, options.backbone, options.size, options.quick
    )
    deadline = time.monotonic() + options.seconds
    results = []
    for index, name in enumerate(step_names):
        generate_commands, weight = STEPS[name]
        remaining_weight = sum(STEPS[later_name][1] for later_name in step_names[index:])
        timeout_seconds = (deadline - time.monotonic()) * weight / remaining_weight
        commands = generate_commands(step_commands)
        results.append(run_step(name, commands, work_directory, timeout_seconds))
        write_report(options.out, work_directory)
    print(f"wrote {options.out}")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
