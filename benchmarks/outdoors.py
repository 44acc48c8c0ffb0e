"""Measure tracking through outdoor incidents: night, weather, shake and bad timestamps."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import psutil

import dualview
from benchmarks.scenes.clips import ANY_LABEL, ExpectedVisit
from benchmarks.scenes.incidents import HOUR_SECONDS, write_day, write_incidents
from benchmarks.scenes.scoring import Counts
from benchmarks.scenes.stills import read_background
from benchmarks.small_objects import extract_test_cutouts
from benchmarks.tables import CAMERAS_PAGE, format_status, publish_table
from benchmarks.workspace import Workspace

BACKGROUND_NAMES = ("Garden", "GreenMeadow")
DAY_BACKGROUND_NAME = "RainDrops"
SEED = 1
TIME_TOLERANCE_SECONDS = 1.001
MAX_RAIN_PASSES = 0.5  # per frame
MAX_MEMORY_GROWTH_MB = 10


def has_expected_times(visit: dualview.Visit, expected: ExpectedVisit) -> bool:
    errors = (visit.start or 0) - expected["start"], (visit.end or 0) - expected["end"]
    return max(map(abs, errors)) <= TIME_TOLERANCE_SECONDS


def has_expected_label(visit: dualview.Visit, expected: ExpectedVisit) -> bool:
    return expected["label"] in (ANY_LABEL, visit.label)


def score_clip(
    visits: Sequence[dualview.Visit], expected_visits: Sequence[ExpectedVisit]
) -> Counts:
    """Count a clip as "timed" if its visits pair up by time, and "correct" if also by label."""
    unmatched = list(visits)
    is_labeled = True
    for expected in expected_visits:
        candidates = [visit for visit in unmatched if has_expected_times(visit, expected)]
        if not candidates:
            return Counter(clips=1)
        match = max(candidates, key=lambda visit: has_expected_label(visit, expected))
        is_labeled = is_labeled and has_expected_label(match, expected)
        unmatched.remove(match)
    return Counter(clips=1, timed=int(not unmatched), correct=int(is_labeled and not unmatched))


def score_directory(classifier: dualview.Classifier, directory: Path) -> dict[str, Counts]:
    """Score the clips that `expected.json` lists, by subdirectory, in total, and those of rain."""
    counts: dict[str, Counts] = defaultdict(Counter)
    for name, expected_visits in json.loads((directory / "expected.json").read_text()).items():
        stream = classifier.stream(directory / name)
        score = score_clip(list(stream.visits()), expected_visits)
        score.update(frames=stream.stats.frames, passes=stream.stats.looks)
        for group in (f"`{Path(name).parent}`", "All", *(["Rain"] if "rain" in name else [])):
            counts[group] += score
    return counts


def measure_incidents(workspace: Workspace, backbone: str, held_out_directory: Path | None) -> None:
    generated_directory = workspace.cache_directory / "incidents"
    if not (generated_directory / "expected.json").exists():
        backgrounds = {name: read_background(name) for name in BACKGROUND_NAMES}
        write_incidents(generated_directory, backgrounds, extract_test_cutouts(workspace), SEED)
    directories = {"Generated": generated_directory}
    if held_out_directory:
        directories[f"`{held_out_directory.name}`"] = held_out_directory
    with dualview.load(workspace.ensure_dual_bundle(backbone)) as classifier:
        columns = [score_directory(classifier, directory) for directory in directories.values()]
    groups = sorted({group for column in columns for group in column} - {"All", "Rain"})
    rows = [
        [
            group,
            *(
                f"{counts['timed']}, {counts['correct']} of {counts['clips']}" if counts else ""
                for counts in (column[group] for column in columns)
            ),
        ]
        for group in (*groups, "All")
    ]
    rates = (column["Rain"]["passes"] / max(column["Rain"]["frames"], 1) for column in columns)
    rows.append(
        [
            f"Passes per frame in rain (at most {MAX_RAIN_PASSES})",
            *(f"{rate:.2f} ({format_status(rate <= MAX_RAIN_PASSES)})" for rate in rates),
        ]
    )
    note = f"ViT-{backbone.title()}. Clips with the right visits, and also with the right labels."
    publish_table("incidents", ["Kind", *directories], rows, note, CAMERAS_PAGE)


def score_day(visits: Sequence[tuple[float, float]], birds: Sequence[ExpectedVisit]) -> Counts:
    """Match the (start, end) of `visits` to the `birds` whose stay they overlap."""
    counts = Counter(birds=len(birds))
    matched = set()
    for bird in birds:
        indices = [
            index
            for index, (start, end) in enumerate(visits)
            if start <= bird["end"] and end >= bird["start"]
        ]
        matched.update(indices)
        counts.update(detected_once=int(len(indices) == 1))
    counts.update(false_visits=len(visits) - len(matched))
    return counts


def measure_day(workspace: Workspace, backbone: str) -> None:
    video = workspace.cache_directory / "day.mp4"
    if not video.with_suffix(".json").exists():
        write_day(
            video, read_background(DAY_BACKGROUND_NAME), extract_test_cutouts(workspace), SEED
        )
    visits = []
    memory_mb = []  # at the end of each hour
    with dualview.load(workspace.ensure_dual_bundle(backbone)) as classifier:
        stream = classifier.stream(video)
        for event in stream.events():
            if isinstance(event, dualview.Visit) and event.finished:
                visits.append((event.start or 0, event.end or 0))
            elif isinstance(event, dualview.Result) and (event.frame + 1) % HOUR_SECONDS == 0:
                memory_mb.append(psutil.Process().memory_info().rss / 1e6)
    counts = score_day(visits, json.loads(video.with_suffix(".json").read_text()))
    is_flat = memory_mb[-1] - memory_mb[1] <= MAX_MEMORY_GROWTH_MB
    cells = {
        "Birds with exactly one visit (at least 95%)": (
            f"{counts['detected_once']} of {counts['birds']} "
            f"({format_status(counts['detected_once'] >= 0.95 * counts['birds'])})"
        ),
        "False visits (at most 1 per hour)": (
            f"{counts['false_visits']} ({format_status(counts['false_visits'] <= len(memory_mb))})"
        ),
        "Resident MB after 2, 12 and 24 hours (flat)": (
            f"{memory_mb[1]:.0f}, {memory_mb[11]:.0f}, {memory_mb[-1]:.0f} "
            f"({format_status(is_flat)})"
        ),
        "Passes per frame": f"{stream.stats.looks / stream.stats.frames:.3f}",
    }
    note = f"ViT-{backbone.title()}. Memory includes the benchmark's own imports."
    publish_table("day", list(cells), [list(cells.values())], note, CAMERAS_PAGE)
