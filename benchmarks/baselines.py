"""Optimised deployments of single-view timm models, from BGR frames to predictions."""

import logging
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import timm
import torch

from benchmarks.workspace import FRAMINGS, Workspace
from dualview.arrays import Floats, Pixels
from dualview.formats.spec import Framing, ModelSpec
from dualview.imaging.resample import resize
from dualview.inference.backends.onnx_runtime import has_saturating_int8_kernels
from dualview.inference.backends.open_vino import has_bfloat16, load_openvino
from dualview.models.network import DualViewNet

ClassIdPredictor = Callable[[Sequence[Pixels]], Sequence[int]]
LabelPredictor = Callable[[Sequence[Pixels]], Sequence[str | None]]
CALIBRATION_IMAGE_COUNT = 64
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # disables NNCF telemetry


def build_timm_model(network: DualViewNet) -> torch.nn.Module:
    """Return timm's own implementation of a single-view network, with its weights."""
    arguments: dict[str, Any] = {
        **network.architecture.timm_args,
        "num_classes": len(network.spec.labels),
    }
    model: torch.nn.Module = timm.create_model(network.architecture.timm_name, **arguments)
    head_weights = {
        f"head.{name}": value for name, value in network.global_head.state_dict().items()
    }
    model.load_state_dict(network.encoder.state_dict() | head_weights)
    return model.eval()


def preprocess_frame(frame: Pixels, spec: ModelSpec) -> Floats:
    """Convert a BGR frame to a normalised RGB tensor of shape (1, 3, size, size)."""
    input_format = spec.input
    x0, y0, x1, y1 = spec.compute_global_box(frame.shape[1], frame.shape[0])
    crop = frame[y0:y1, x0:x1]
    # OpenCV's bilinear resize is faster, but aliases at large downscale factors.
    if min(crop.shape[:2]) > 3 * input_format.size:
        crop = resize(crop, input_format.size, input_format.size)
    settings = cv2.dnn.Image2BlobParams(
        input_format.gain,
        (input_format.size, input_format.size),
        [255 * mean for mean in input_format.mean],
        swapRB=True,
    )
    return np.asarray(cv2.dnn.blobFromImageWithParams(crop, settings), np.float32)


@dataclass(frozen=True)
class CpuBaseline:
    """A single-view model on OpenVINO, the fastest CPU runtime, with a static input shape."""

    name: str
    model: torch.nn.Module
    spec: ModelSpec
    workspace: Workspace
    framings: Sequence[Framing] = FRAMINGS  # the benchmark selects the most accurate

    @cached_property
    def graph(self) -> Any:
        example = torch.zeros(1, 3, self.spec.input.size, self.spec.input.size)
        # Given a module, OpenVINO calls `torch.jit.trace`, which current PyTorch does not have.
        program = torch.export.export(self.model, (example,))
        return load_openvino().convert_model(program, input=list(example.shape))

    def ensure_quantized_graph(self) -> Any:
        """Return the path of the INT8 graph, quantising with NNCF unless it is cached."""
        path = self.workspace.cache_directory / f"{self.name}.xml"
        if not path.exists():
            import nncf

            logging.getLogger("nncf").setLevel(logging.ERROR)
            frames = self.workspace.read_images(CALIBRATION_IMAGE_COUNT, "train")
            images = nncf.Dataset([preprocess_frame(frame, self.spec) for frame in frames])
            # This model type also suits ConvNeXt's LayerNorm and Linear layers.
            model_type = nncf.ModelType.TRANSFORMER
            # Without VNNI, 8-bit weights overflow the kernels' 16-bit sums, and 7 bits do not.
            overflow_fix = nncf.OverflowFix.ENABLE if has_saturating_int8_kernels() else None
            graph = nncf.quantize(
                self.graph,
                images,
                model_type=model_type,
                subset_size=len(frames),
                advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=overflow_fix),
            )
            load_openvino().save_model(graph, path, compress_to_fp16=False)
        return path

    def create_predictor(self, precision: str, framing: Framing) -> LabelPredictor:
        """Compile the model for `precision`, which is "fp32", "bf16" or "int8"."""
        use_bfloat16 = precision != "fp32" and has_bfloat16()
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "bf16" if use_bfloat16 else "f32",
        }
        graph = self.ensure_quantized_graph() if precision == "int8" else self.graph
        request = load_openvino().compile_model(graph, "CPU", settings).create_infer_request()
        spec = self.spec.copy_with(framing=framing)
        return lambda frames: [
            spec.labels[request.infer(preprocess_frame(frame, spec), share_inputs=True)[0].argmax()]
            for frame in frames
        ]


def create_gpu_predictor(network: DualViewNet, batch_size: int) -> ClassIdPredictor:
    """Deploy a single-view network in FP16, with `torch.compile` and CUDA graphs.

    Frames are uploaded from pinned memory and resized on a second CUDA stream, so that
    preprocessing overlaps the previous batch's inference.
    """
    model = torch.compile(
        build_timm_model(network).half().cuda(), mode="reduce-overhead", dynamic=False
    )
    size = network.spec.input.size
    preprocessing_stream = torch.cuda.Stream()
    pool = ThreadPoolExecutor(4)
    gain, bias = (
        torch.tensor(values).cuda().half()[:, None, None]
        for values in (network.spec.input.gain, network.spec.input.bias)
    )

    def preprocess_input(frames: Sequence[Pixels]) -> torch.Tensor:
        views = []
        for pinned in pool.map(lambda frame: torch.from_numpy(frame).pin_memory(), frames):
            planes = pinned.cuda(non_blocking=True).permute(2, 0, 1)[None].half()
            views.append(
                torch.nn.functional.interpolate(planes, size, mode="bilinear", antialias=True)
            )
        return torch.cat(views + views[:1] * (batch_size - len(views))).flip(1) * gain + bias

    @torch.no_grad()
    def predict(frames: Sequence[Pixels]) -> list[int]:
        class_ids = []
        main_stream = torch.cuda.current_stream()
        for start in range(0, len(frames), batch_size):
            with torch.cuda.stream(preprocessing_stream):
                pixels = preprocess_input(frames[start : start + batch_size])
            main_stream.wait_stream(preprocessing_stream)
            pixels.record_stream(main_stream)
            class_ids.append(model(pixels).argmax(1))
        return list(torch.cat(class_ids).tolist()[: len(frames)])

    return predict
