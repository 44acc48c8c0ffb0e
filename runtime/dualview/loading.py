"""The `load` function, which resolves a model name and selects a backend."""

import os
from pathlib import Path

from dualview.classifier import Classifier
from dualview.default_model import resolve_default_model
from dualview.errors import BackendError, require_extra, require_range
from dualview.formats.bundle import Bundle
from dualview.formats.labels import ClassesLike, read_class_names, select_class_ids
from dualview.formats.lookup import is_bundle, read_model_id, require_torch_model
from dualview.formats.spec import Framing, ModelSpec
from dualview.inference.backends.base import Backend, ConfigFactory, InferenceConfig
from dualview.inference.backends.factory import BACKENDS, TORCH_BACKENDS, open_bundle

CPU_BATCH = 4  # larger batches add latency and memory use on a CPU, but no throughput
MAX_BATCH = 256


def load(
    model: str | os.PathLike[str] | None = None,
    *,
    backend: str = "auto",
    device: str | None = None,
    threshold: float | None = None,
    framing: Framing | None = None,
    top_k: int = 5,
    max_batch: int | None = None,
    closed_set: bool = False,
    min_confidence: float = 0.0,
    classes: ClassesLike | None = None,
) -> Classifier:
    """Load a model and return a classifier for it.

    Args:
        model: A bundle directory, a checkpoint directory or a timm model name. The default is
            ./dv-bundle, then ./dv-checkpoint, then a pretrained ImageNet model that is exported on
            first use.
        backend: "auto", "tensorrt", "openvino", "onnxruntime", "torch" or "torch-compile". Only
            "auto" falls back to another backend.
        device: "cpu", "cuda" or "cuda:N". The default is a GPU if one is usable. An explicit device
            never falls back to another.
        threshold: The global view's confidence, from 0 to 1, below which the local view runs. 0
            never runs it and 1 always does. The default is the model's.
        framing: "whole" stretches the frame to the global view, and "center" takes a centre crop.
            The default is the model's.
        top_k: The number of candidates in `Result.top`.
        max_batch: The maximum number of views in one forward pass, from 1 to 256. The default is 32
            on a GPU and 4 on a CPU. TensorRT builds separate engines for each value.
        closed_set: Disable out-of-distribution detection, which sets the label to None for an input
            that matches none of the classes.
        min_confidence: The probability, from 0 to 1, below which the label is None.
        classes: The only classes to predict, as a list of names or the path of a file with one name
            per line. The probabilities are renormalised over them. The default is all classes.

    Raises:
        ModelError: The model is missing, corrupt or unsupported.
        BackendError: The backend cannot run this model or cannot start on `device`.
        DataError: `classes` is unreadable or empty, or names a class that the model lacks.
        DualViewError: An optional dependency is missing. The message names the extra to install.
        ValueError: An argument is out of range.
    """
    if backend not in BACKENDS:
        raise ValueError(f"backend is {backend!r}; it must be one of {', '.join(BACKENDS)}")
    require_range("min_confidence", min_confidence, 0, 1)
    require_range("top_k", top_k, 1, 2**31)
    require_range("max_batch", 1 if max_batch is None else max_batch, 1, MAX_BATCH)
    class_names = None if classes is None else read_class_names(classes)

    def create_config(spec: ModelSpec, on_gpu: bool) -> InferenceConfig:
        batch_size = max_batch or (InferenceConfig.max_batch if on_gpu else CPU_BATCH)
        return InferenceConfig(
            spec.copy_with(threshold=threshold, framing=framing),
            top_k,
            batch_size,
            closed_set,
            select_class_ids(spec.labels, class_names) if class_names else None,
        )

    name = resolve_default_model(backend) if model is None else os.fspath(model)
    model_id = read_model_id(name)
    opened_backend = open_backend(name, backend, device, create_config)
    return Classifier(name, opened_backend, min_confidence, model_id)


def open_backend(
    name: str, backend: str, device: str | None, config_factory: ConfigFactory
) -> Backend:
    if is_bundle(name):
        return open_bundle(Bundle.open(Path(name)), backend, device, config_factory)
    require_torch_model(name)
    if backend not in ("auto", *TORCH_BACKENDS):
        raise BackendError(f"{backend} runs bundles; make one with: dv-export --model {name}")
    # Imported here so that running a bundle never imports torch.
    with require_extra(f"opening {name}", "export"):
        from dualview.inference.backends.pytorch.backend import open_backend as open_torch_backend
    return open_torch_backend(name, device, config_factory, backend == "torch-compile")
