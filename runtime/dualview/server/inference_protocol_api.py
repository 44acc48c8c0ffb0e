"""The Open Inference Protocol (KServe v2) endpoints."""

from collections.abc import Callable, Iterable
from functools import partial
from http import HTTPStatus
from typing import Annotated, Any, NamedTuple

import numpy as np
from fastapi import APIRouter, HTTPException, Path, Request, Response
from fastapi.responses import JSONResponse

from dualview.arrays import Pixels
from dualview.classifier import Classifier
from dualview.errors import FrameError
from dualview.results import Result
from dualview.server.classify_api import INFERENCE_ERRORS
from dualview.server.inference_service import (
    InferenceService,
    classify_boxes,
    classify_images,
    decode_upload,
    require_result_count,
    reserve_decode_memory,
)
from dualview.server.tensors import JSON_LENGTH_HEADER, encode_response, parse_request
from dualview.system.version import VERSION

MODEL_NAME = "dualview"
MODEL_VERSION = "1"
ModelName = Annotated[str, Path(examples=[MODEL_NAME])]
EXAMPLE_INPUT = {"name": "image", "datatype": "UINT8", "shape": [1, 1, 3], "data": [255, 0, 0]}
REQUEST_BODY = {"content": {"application/json": {"example": {"inputs": [EXAMPLE_INPUT]}}}}


class Output(NamedTuple):
    datatype: str
    shape: tuple[int, ...]
    get_value: Callable[[Result], object]


OUTPUTS = {
    "label": Output("BYTES", (-1,), lambda result: result.label or ""),
    "class_id": Output(
        "INT32", (-1,), lambda result: -1 if result.class_id is None else result.class_id
    ),
    "confidence": Output("FP32", (-1,), lambda result: result.confidence),
    "top_labels": Output("BYTES", (-1, -1), lambda result: [each.label for each in result.top]),
    "top_confidences": Output(
        "FP32", (-1, -1), lambda result: [each.confidence for each in result.top]
    ),
}


def create_router(service: InferenceService) -> APIRouter:
    router = APIRouter(tags=["Open Inference Protocol"])

    @router.get("/v2")
    async def get_server_metadata() -> dict[str, Any]:
        return {"name": "dualview", "version": VERSION, "extensions": ["binary_tensor_data"]}

    @router.get("/v2/health/live")
    async def get_liveness() -> dict[str, bool]:
        return {"live": True}

    @router.get("/v2/health/ready")
    async def get_readiness() -> dict[str, bool]:
        """The server listens only once its model is loaded."""
        return {"live": True, "ready": True}

    @router.get("/v2/models/{model}")
    @router.get("/v2/models/{model}/versions/{version}", include_in_schema=False)
    async def get_model_metadata(model: ModelName, request: Request) -> JSONResponse:
        require_model(model, request)
        outputs = [
            {"name": name, "datatype": output.datatype, "shape": output.shape}
            for name, output in OUTPUTS.items()
        ]
        return JSONResponse(
            {
                "name": MODEL_NAME,
                "versions": [MODEL_VERSION],
                "platform": "dualview",
                "inputs": [{"name": "image", "datatype": "BYTES", "shape": [-1]}],
                "outputs": outputs,
            }
        )

    @router.get("/v2/models/{model}/ready")
    @router.get("/v2/models/{model}/versions/{version}/ready", include_in_schema=False)
    async def get_model_readiness(model: ModelName, request: Request) -> dict[str, Any]:
        require_model(model, request)
        return {"name": MODEL_NAME, "ready": True}

    @router.post(
        "/v2/models/{model}/infer",
        responses=INFERENCE_ERRORS,
        openapi_extra={"requestBody": REQUEST_BODY},
    )
    @router.post("/v2/models/{model}/versions/{version}/infer", include_in_schema=False)
    async def run_inference(model: ModelName, request: Request) -> Response:
        """Classify the input `image`: BYTES image files, or UINT8 RGB of shape [N, H, W, 3].

        With one image, the optional input `boxes` has shape [K, 4].
        """
        require_model(model, request)
        async with service.admit_request(request) as admitted:
            task = partial(infer, await admitted.body(), request.headers.get(JSON_LENGTH_HEADER))
            body, headers = await service.run(task)
        return Response(body, headers=headers)

    return router


def require_model(name: str, request: Request) -> None:
    version = request.path_params.get("version", MODEL_VERSION)
    if (name, version) != (MODEL_NAME, MODEL_VERSION):
        raise HTTPException(
            HTTPStatus.NOT_FOUND,
            f"there is no model {name!r} of version {version!r}; "
            f"the model is {MODEL_NAME!r}, version {MODEL_VERSION!r}",
        )


def infer(
    body: bytes, json_length_header: str | None, classifier: Classifier
) -> tuple[bytes, dict[str, str]]:
    """Return the body and headers of the response. Raise `FrameError` for an invalid request."""
    request, inputs = parse_request(body, json_length_header)
    if "image" not in inputs or inputs.keys() - {"image", "boxes"}:
        raise FrameError(f"the inputs are {list(inputs)}; expected 'image' and optionally 'boxes'")
    if unknown_names := [each.name for each in request.outputs if each.name not in OUTPUTS]:
        raise FrameError(f"there is no output {unknown_names[0]!r}; choose from {list(OUTPUTS)}")
    min_confidence = request.parameters.min_confidence
    image_count, images = read_images(inputs["image"])
    with reserve_decode_memory(inputs["image"].ravel() if inputs["image"].dtype == object else ()):
        if (boxes := inputs.get("boxes")) is None:
            results = classify_images(classifier, images, min_confidence)
        elif image_count == 1 and boxes.ndim == 2 and boxes.shape[1] == 4:
            results = classify_boxes(classifier, next(iter(images)), boxes.tolist(), min_confidence)
        else:
            raise FrameError(
                f"boxes has shape {list(boxes.shape)} for {image_count} images; it must have shape "
                "[K, 4], for one image"
            )
    outputs = {}
    for name, (datatype, shape, get_value) in OUTPUTS.items():
        values = np.array(list(map(get_value, results)), object)
        outputs[name] = datatype, values if results else values.reshape([0] * len(shape))
    fields = {
        "model_name": MODEL_NAME,
        "model_version": MODEL_VERSION,
        "parameters": {"model_id": classifier.model_id},
    }
    return encode_response(request, fields, outputs)


def read_images(tensor: np.ndarray) -> tuple[int, Iterable[Pixels]]:
    """Return the number of images in `tensor`, and the images, which are decoded lazily."""
    if tensor.dtype == object:
        require_result_count(tensor.size, "images")
        files = enumerate(tensor.ravel())
        return tensor.size, (decode_upload(data, f"image {index}") for index, data in files)
    if tensor.dtype != np.uint8 or tensor.ndim not in (3, 4) or tensor.shape[-1] != 3:
        raise FrameError(
            f"image has type {tensor.dtype} and shape {list(tensor.shape)}; it must be BYTES, or "
            "UINT8 RGB of shape [H, W, 3] or [N, H, W, 3]"
        )
    images = tensor[None] if tensor.ndim == 3 else tensor
    require_result_count(len(images), "images")
    return len(images), images
