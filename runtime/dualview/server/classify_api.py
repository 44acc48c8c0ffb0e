"""`POST /v1/classify`."""

from functools import partial
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Query, Request
from fastapi.responses import JSONResponse
from pydantic import StrictFloat, TypeAdapter, ValidationError
from starlette.datastructures import UploadFile

from dualview.classifier import Classifier
from dualview.errors import FrameError
from dualview.formats.artifact import format_validation_error
from dualview.server.inference_service import (
    InferenceService,
    classify_boxes,
    decode_upload,
    reserve_decode_memory,
)
from dualview.server.schemas import ClassifyReply, describe_errors

BOXES_ADAPTER = TypeAdapter(list[list[StrictFloat]])
MAX_BOXES_BYTES = 2**20
BINARY_SCHEMA = {"type": "string", "format": "binary"}
FORM_SCHEMA = {
    "type": "object",
    "required": ["image"],
    "properties": {
        "image": BINARY_SCHEMA,
        "boxes": {
            "type": "string",
            "description": "JSON, such as [[10, 5, 110, 90]]: x0, y0, x1, y1 in pixels.",
            "default": "",
        },
    },
}
REQUEST_BODY = {
    "required": True,
    "content": {
        "multipart/form-data": {"schema": FORM_SCHEMA},
        "image/*": {"schema": BINARY_SCHEMA},
    },
}
INFERENCE_ERRORS = describe_errors(
    status_400="The image, a box or a tensor is invalid.",
    status_413="The body exceeds 64 MB.",
    status_503="The queue is full, or the server is stopping. Retry after Retry-After seconds.",
)


class Upload(NamedTuple):
    data: bytes
    file_name: str | None = None
    boxes: list[list[float]] | None = None


def create_router(service: InferenceService) -> APIRouter:
    router = APIRouter(tags=["Inference"])

    @router.post(
        "/v1/classify",
        response_model=ClassifyReply,
        responses=INFERENCE_ERRORS,
        openapi_extra={"requestBody": REQUEST_BODY},
    )
    async def classify_image(
        request: Request,
        min_confidence: Annotated[
            float | None, Query(ge=0, le=1, description="Below this, the label is null.")
        ] = None,
    ) -> JSONResponse:
        """Classify an image file, or each of `boxes` in it. The request is not stored."""
        async with service.admit_request(request) as admitted:
            upload = await read_upload(admitted)
            results = await service.run(partial(classify_upload, upload, min_confidence))
        return JSONResponse({"results": results})

    return router


async def read_upload(request: Request) -> Upload:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        if "boxes" in request.query_params:
            raise FrameError("boxes must be a field of a multipart form, not a query parameter")
        return Upload(await request.body())
    async with request.form(max_files=8, max_fields=8) as form:
        parts = [(name, value) for name, value in form.multi_items() if name != "boxes"]
        if len(parts) != 1 or not isinstance(file := parts[0][1], UploadFile):
            raise FrameError(
                f"the form has the fields {[name for name, _ in form.multi_items()]}; it must have "
                "one image file, as from curl -F image=@photo.jpg, and optionally boxes"
            )
        boxes = form.get("boxes")
        text = await boxes.read(MAX_BOXES_BYTES) if isinstance(boxes, UploadFile) else boxes
        return Upload(await file.read(), file.filename, parse_boxes(text) if text else None)


def parse_boxes(text: str | bytes) -> list[list[float]]:
    try:
        return BOXES_ADAPTER.validate_json(text)
    except ValidationError as error:
        raise FrameError(
            f"boxes must be JSON such as [[x0, y0, x1, y1]]: {format_validation_error(error)}"
        ) from None


def classify_upload(
    upload: Upload, min_confidence: float | None, classifier: Classifier
) -> list[dict[str, Any]]:
    with reserve_decode_memory([upload.data]):
        image = decode_upload(upload.data, upload.file_name or "the request body")
        if upload.boxes is None:
            results = [classifier(image, color="rgb", min_confidence=min_confidence)]
        else:
            results = classify_boxes(classifier, image, upload.boxes, min_confidence)
    return [result.to_json() | {"source": upload.file_name} for result in results]
