"""The benchmark command: `python -m benchmarks DATA [PART...]`."""

from collections.abc import Callable
from pathlib import Path

import click
import torch

from benchmarks import (
    ablations,
    batch_jobs,
    cpu,
    data_loading,
    forward_passes,
    frame_states,
    gpu,
    imported,
    int8_export,
    interfaces,
    live,
    many_cameras,
    night,
    ood,
    outdoors,
    output_overhead,
    report_size,
    separate_encoders,
    sequences,
    serving,
    small_objects,
    tracking,
    tracking_cost,
    training,
)
from benchmarks.workspace import Workspace

PARTS = (
    *("accuracy", "speed", "interfaces", "live", "imported", "int8", "loading"),
    *("unknown", "wide-frames", "boxes", "watching", "footage", "states", "training"),
    *("costs", "video-cost", "many-cameras", "passes", "outputs", "serving", "separate", "night"),
    *("incidents", "day"),
    *("sequences", "batch-speed", "batch-scale", "batch-cluster", "report-size"),
)
EXISTING_PATH = click.Path(exists=True, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.argument("data", type=EXISTING_PATH)
@click.argument("parts", type=click.Choice(PARTS), nargs=-1)
@click.option(
    "--runs",
    "cache_directory",
    type=click.Path(path_type=Path),
    default="bench-runs",
    help="The directory that caches trained models, bundles and predictions.",
)
@click.option("--video", "videos", type=EXISTING_PATH, multiple=True, help="A video; repeatable.")
@click.option(
    "--others",
    "ood_directory",
    type=EXISTING_PATH,
    help="A directory of out-of-distribution images.",
)
@click.option(
    "--defects", "defect_data", type=EXISTING_PATH, help="A data set of defective and good parts."
)
@click.option(
    "--incidents",
    "incident_directory",
    type=EXISTING_PATH,
    help="A directory of clips, whose visits are listed in its expected.json.",
)
@click.option("--images", "image_count", default=200, help="The number of images to time on a CPU.")
def main(
    data: Path,
    parts: tuple[str, ...],
    cache_directory: Path,
    videos: tuple[Path, ...],
    ood_directory: Path | None,
    defect_data: Path | None,
    incident_directory: Path | None,
    image_count: int,
) -> None:
    """Run benchmark PARTS on DATA, a data set with a test split, and rewrite the docs' tables."""
    cache_directory.mkdir(exist_ok=True)
    workspace = Workspace(data, cache_directory)
    has_gpu = torch.cuda.is_available()
    # Training the larger backbones takes hours on a CPU.
    backbone, seeds = ("s", (0, 1, 2)) if has_gpu else ("ti", (0,))

    def require_ood_directory() -> Path:
        if ood_directory is None:
            raise click.UsageError(
                "this part requires OTHERS (--others), a directory of out-of-distribution images"
            )
        return ood_directory

    def list_scenes() -> list[Path]:
        generated = tracking.ensure_scenes(workspace, require_ood_directory())
        return [*filter(tracking.has_ground_truth, videos), *generated]

    def ensure_bursts() -> Path:
        return sequences.ensure_sites(workspace, require_ood_directory())

    def ensure_fast_bundle() -> Path:
        return workspace.ensure_bundle(workspace.ensure_checkpoint("ti", "dual"), "fp32")

    def measure_speed() -> None:
        if has_gpu:
            gpu.measure_speed(workspace, "b", seeds)
        else:
            cpu.measure_speed(workspace, image_count)

    actions: dict[str, Callable[[], None]] = {
        "accuracy": lambda: ablations.measure_ablations(workspace, backbone, seeds),
        "speed": measure_speed,
        "separate": lambda: separate_encoders.measure_speed(workspace, image_count),
        "night": lambda: night.measure_grayscale(workspace),
        "interfaces": lambda: interfaces.measure_overhead(workspace, backbone, videos, 2000),
        "live": lambda: live.measure_live_streams(workspace.ensure_dual_bundle("s"), 100_000),
        "imported": lambda: imported.compare_with_timm(workspace),
        "int8": lambda: int8_export.measure_int8_export(workspace),
        "loading": lambda: data_loading.measure_data_loading(workspace, backbone),
        "unknown": lambda: ood.measure_ood_detection(workspace, backbone, require_ood_directory()),
        "wide-frames": lambda: small_objects.measure_wide_frames(workspace),
        "boxes": lambda: small_objects.measure_boxes(workspace, backbone),
        "watching": lambda: tracking.measure_scenes(
            workspace, backbone, require_ood_directory(), videos
        ),
        "costs": lambda: tracking_cost.measure_cpu_time(workspace, list_scenes()),
        "video-cost": lambda: tracking_cost.measure_video_cost(
            ensure_fast_bundle(), list(filter(tracking.has_ground_truth, videos))
        ),
        "many-cameras": lambda: many_cameras.measure_capacity(workspace, ensure_fast_bundle()),
        "passes": lambda: forward_passes.measure_passes(
            workspace, workspace.ensure_dual_bundle("s")
        ),
        "outputs": lambda: output_overhead.measure_outputs(
            workspace, workspace.ensure_dual_bundle(backbone), videos
        ),
        "serving": lambda: serving.measure_serving(
            workspace.ensure_dual_bundle(backbone, "fp32"),
            [sample.path for sample in workspace.list_test_samples()[::10]],
        ),
        "sequences": lambda: sequences.measure_sequences(
            workspace, ensure_fast_bundle(), require_ood_directory()
        ),
        "batch-speed": lambda: batch_jobs.measure_speed(
            ensure_fast_bundle(), workspace.read_images(image_count), ensure_bursts()
        ),
        "report-size": lambda: report_size.measure_report_size(workspace),
        "batch-scale": lambda: batch_jobs.measure_scale(cache_directory),
        "batch-cluster": batch_jobs.check_cluster,
        "training": lambda: training.measure_training(workspace, defect_data),
        "incidents": lambda: outdoors.measure_incidents(workspace, backbone, incident_directory),
        "day": lambda: outdoors.measure_day(workspace, backbone),
        "states": lambda: frame_states.measure_frame_states(workspace, backbone),
        "footage": lambda: tracking.measure_real_videos(workspace, backbone, videos),
    }
    for part in parts or PARTS:
        actions[part]()


if __name__ == "__main__":
    main()
