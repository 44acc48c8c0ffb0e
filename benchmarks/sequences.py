"""Measure the labels that `dv-batch` gives to generated camera-trap bursts."""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import asdict
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.commands import build_dv_command, run_dv_command
from benchmarks.scenes.bursts import Burst, write_site
from benchmarks.scenes.cutouts import Cutout
from benchmarks.scenes.stills import read_backgrounds
from benchmarks.small_objects import extract_test_cutouts
from benchmarks.tables import format_status, publish_table
from benchmarks.tracking import create_ood_cutout
from benchmarks.workspace import Workspace
from dualview.evaluation.sample_results import list_others
from dualview.formats.artifact import replace_atomically
from dualview_testing.traps import read_rows

PAGE = "batch.md"
BURSTS_PER_SITE = 30
GROUND_TRUTH_FILE = ".bursts.json"  # hidden, so that no command lists it


def write_sites(
    directory: Path, birds: Sequence[Cutout], ood_paths: Sequence[Path], burst_count: int, seed: int
) -> None:
    """Write one site for each background, and the ground truth of all bursts."""
    rng = np.random.default_rng(seed)
    shuffled = cycle([birds[index] for index in rng.permutation(len(birds))])
    unknown_objects = list(map(create_ood_cutout, ood_paths))
    bursts = []
    with replace_atomically(directory) as staging_directory:
        for index, background in enumerate(read_backgrounds()):
            site_directory = staging_directory / f"site{index:02}"
            bursts += write_site(
                site_directory, background, shuffled, unknown_objects, burst_count, rng
            )
        (staging_directory / GROUND_TRUTH_FILE).write_text(json.dumps(list(map(asdict, bursts))))


def ensure_sites(workspace: Workspace, ood_directory: Path) -> Path:
    directory = workspace.cache_directory / "bursts"
    if not directory.exists():
        birds = extract_test_cutouts(workspace)
        write_sites(directory, birds, list_others(ood_directory), BURSTS_PER_SITE, seed=0)
    return directory


def read_bursts(directory: Path) -> list[Burst]:
    return [Burst(**fields) for fields in json.loads((directory / GROUND_TRUTH_FILE).read_text())]


def label_with_dv_run(bundle: Path, directory: Path, names: Sequence[str]) -> dict[str, str | None]:
    command = build_dv_command("run", "--json", "--model", bundle.resolve(), *names)
    output = subprocess.run(command, cwd=directory, capture_output=True, check=True).stdout
    return {result["source"]: result["label"] for result in map(json.loads, output.splitlines())}


def format_gain(is_sequence_correct: np.ndarray, still_accuracies: np.ndarray) -> str:
    """Format the difference in points, with a 95% confidence interval paired by burst."""
    differences = 100 * (is_sequence_correct - still_accuracies)
    half_width = 1.96 * differences.std(ddof=1) / np.sqrt(len(differences))
    status = format_status(differences.mean() >= 5)
    return f"Sequences {differences.mean():+.1f} ± {half_width:.1f} points; +5 {status}"


def measure_sequences(workspace: Workspace, bundle: Path, ood_directory: Path) -> None:
    directory = ensure_sites(workspace, ood_directory)
    bursts = read_bursts(directory)
    with TemporaryDirectory() as temporary_directory:
        output_path = Path(temporary_directory, "results.csv")
        run_dv_command("batch", directory, "--model", bundle, "--out", output_path)
        rows = {row["file"]: row for row in read_rows(output_path)}
    known = [burst for burst in bursts if burst.label]
    is_correct = np.array([rows[burst.names[0]]["label"] == burst.label for burst in known])
    visible_names = [name for burst in known for name in burst.visible_names]
    baselines = {
        "Single stills, by `dv-run`": label_with_dv_run(bundle, directory, visible_names),
        "Single stills, located (`frame_label`)": {
            name: rows[name]["frame_label"] for name in visible_names
        },
    }
    table = [["Top-1 of sequences", f"{is_correct.mean():.1%} of {len(known)}", ""]]
    for title, labels in baselines.items():
        accuracies = np.array(
            [np.mean([labels[name] == each.label for name in each.visible_names]) for each in known]
        )
        table.append([title, f"{accuracies.mean():.1%}", format_gain(is_correct, accuracies)])

    def count_status(selected: Sequence[Burst], status: str) -> tuple[float, str]:
        count = sum(rows[burst.names[0]]["status"] == status for burst in selected)
        return count / len(selected), f"{count / len(selected):.1%} ({count} of {len(selected)})"

    rate, text = count_status([burst for burst in bursts if burst.label is None], "empty")
    table.append(["Empty sequences called `empty`", text, f"95% {format_status(rate >= 0.95)}"])
    rate, text = count_status([burst for burst in bursts if burst.label is not None], "empty")
    table.append(
        ["Sequences with an animal called `empty`", text, f"2% {format_status(rate <= 0.02)}"]
    )
    _, text = count_status([burst for burst in bursts if burst.label == ""], "labeled")
    table.append(["Sequences of an unknown object that got a label", text, ""])
    is_night = np.array([burst.is_night for burst in known])
    note = (
        f"{bundle.name}; {len(bursts)} bursts, {len(rows):,} stills. Top-1 of sequences is "
        f"{is_correct[~is_night].mean():.1%} by day and {is_correct[is_night].mean():.1%} at night."
    )
    publish_table("sequences", ["Measure", "Result", "Target"], table, note, PAGE)
