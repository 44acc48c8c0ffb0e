"""The `dv-eval` command: accuracy of a model on a labelled data set."""

import json
import logging
import sys
from pathlib import Path
from typing import Any

import click

from dualview.cli.common import (
    Command,
    FiniteFloatRange,
    detections_option,
    max_batch_option,
    model_options,
)
from dualview.datasets import get_dataset_root
from dualview.datasets.detections import crop_samples
from dualview.datasets.labels import create_label_matcher, match_labels
from dualview.datasets.levels import Level, parse_level
from dualview.default_model import resolve_default_model
from dualview.evaluation.class_metrics import describe_weaknesses
from dualview.evaluation.csv_output import write_class_csv, write_sample_csv
from dualview.evaluation.defects import check_good_class, compute_inspection_metrics
from dualview.evaluation.metrics import compute_metrics, compute_ood_metrics, describe_data_leakage
from dualview.evaluation.output_paths import check_replaceable
from dualview.evaluation.report import write_report
from dualview.evaluation.sample_results import (
    evaluate_others,
    evaluate_samples,
    list_others,
    warn_about_unknown_labels,
)
from dualview.evaluation.selection import select_evaluation_samples, warn_if_trained_on_crops
from dualview.evaluation.terminal import format_evaluation
from dualview.loading import load
from dualview.system.redaction import escape_control_characters, redact

log = logging.getLogger(__name__)
FILE = click.Path(dir_okay=False, path_type=Path)
DEFAULT_MAX_PASSED = 0.01
MAX_REPORT_WARNINGS = 12


class WarningCollector(logging.Handler):
    """Collects logged warnings and errors for the HTML report."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        message = escape_control_characters(redact(record.getMessage()))
        is_unreadable = record.levelno >= logging.ERROR
        self.messages.append(f"Skipped {message}" if is_unreadable else message)

    def get_messages(self) -> list[str]:
        omitted_count = len(self.messages) - MAX_REPORT_WARNINGS
        return self.messages[:MAX_REPORT_WARNINGS] + (
            [f"And {omitted_count} more warnings."] if omitted_count > 0 else []
        )


@click.command(cls=Command)
@click.argument("data", type=click.Path(path_type=Path))
@model_options
@max_batch_option("32 on a GPU, 4 on a CPU")
@click.option(
    "--split",
    type=click.Choice(["train", "val", "test", "all"]),
    help="[default: test, else val, else all; excluding training images]",
)
@click.option(
    "--others",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A directory of out-of-distribution images, which should be unknown.",
)
@click.option("--min-confidence", type=FiniteFloatRange(0, 1), default=0.0, help="As for dv-run.")
@click.option("--level", type=parse_level, metavar="N|last", help="As for dv-train.")
@detections_option("DATA is cropped as by dv-train.")
@click.option("--good", metavar="CLASS", help="Count defects passed and good parts rejected.")
@click.option(
    "--max-passed",
    type=FiniteFloatRange(0, 1),
    metavar="FRACTION",
    help=f"With --good, the maximum rate of false passes. [default: {DEFAULT_MAX_PASSED}]",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--csv", type=FILE, help="Write each image's result, as CSV.")
@click.option("--confusion", type=FILE, help="Write the per-class metrics and matrix as CSV.")
@click.option(
    "--report", type=FILE, metavar="FILE.html", help="Write a self-contained HTML report."
)
def main(
    data: Path,
    split: str | None,
    others: Path | None,
    min_confidence: float,
    level: Level | None,
    detections: Path | None,
    good: str | None,
    max_passed: float | None,
    as_json: bool,
    csv: Path | None,
    confusion: Path | None,
    report: Path | None,
    **model_arguments: Any,
) -> None:
    """Measure accuracy on DATA, in any layout that dv-train reads."""
    if max_passed is not None and good is None:
        raise click.UsageError("--max-passed needs --good")
    check_output_paths(csv=csv, confusion=confusion, report=report)
    collector = WarningCollector()
    logging.getLogger("dualview").addHandler(collector)
    model = model_arguments.pop("model") or resolve_default_model(model_arguments["backend"])
    selection = select_evaluation_samples(data, split, model, level)
    ood_paths = list_others(others) if others else []
    samples = selection.samples
    if detections:
        samples = crop_samples(samples, get_dataset_root(data), detections)
    else:
        warn_if_trained_on_crops(model)
    log.info("%d images (split: %s)", len(samples), selection.split)
    with load(model, **model_arguments, min_confidence=min_confidence) as classifier:
        log.info("%s", classifier)
        samples = match_labels(samples, classifier.labels)
        warn_about_unknown_labels(samples, classifier.labels)
        if good is not None:
            good = create_label_matcher(classifier.labels)(good)
            check_good_class(good, classifier.labels, samples, has_others=bool(others))
        results = evaluate_samples(classifier, samples)
        ood_results = evaluate_others(classifier, ood_paths) if others else []
    unreadable_count = len(samples) - len(results) + len(ood_paths) - len(ood_results)
    metrics = compute_metrics(results) | {
        "min_confidence": min_confidence,
        "closed_set": classifier.closed_set,
        "threshold": classifier.spec.threshold if classifier.spec.dual_view else None,
        "framing": classifier.spec.framing,
        "detections": detections and detections.name,
        "without_detection": len(selection.samples) - len(samples),
        "unreadable": unreadable_count,
    }
    if others:
        metrics |= compute_ood_metrics(ood_results)
    metrics |= selection.get_overlap_metrics([result.sample for result in results])
    if good is not None:
        max_passed = DEFAULT_MAX_PASSED if max_passed is None else max_passed
        metrics["inspection"] = compute_inspection_metrics(
            results, good, max_passed, ood_results, min_confidence
        )
    warnings = [
        *collector.get_messages(),
        *describe_data_leakage(metrics),
        *describe_weaknesses(metrics),
    ]
    for message in describe_data_leakage(metrics):
        log.log(logging.INFO if metrics["trained_on"] == 0 else logging.WARNING, "%s", message)
    for message in describe_weaknesses(metrics):
        log.warning("%s", message)
    print(
        json.dumps(metrics)
        if as_json
        else "\n".join(map(escape_control_characters, format_evaluation(metrics)))
    )
    if csv:
        write_sample_csv(csv, results)
    if confusion:
        write_class_csv(confusion, metrics)
    if report:
        write_report(report, classifier, data, results, metrics, warnings, others, ood_results)
    for path in filter(None, (csv, confusion, report)):
        log.info("wrote %s", path)
    sys.exit(1 if unreadable_count else 0)


def check_output_paths(**paths: Path | None) -> None:
    outputs = {option: path for option, path in paths.items() if path}
    if "report" in outputs and outputs["report"].suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(f"{outputs['report']} must end in .html", param_hint="--report")
    if len({path.resolve() for path in outputs.values()}) < len(outputs):
        raise click.UsageError("--csv, --confusion and --report must be different files")
    for option, path in outputs.items():
        check_replaceable(path, option)
