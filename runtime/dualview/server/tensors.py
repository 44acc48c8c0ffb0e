"""The messages of the Open Inference Protocol, in JSON and with the binary tensor extension."""

import base64
import json
import math
import struct
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from dualview.errors import FrameError
from dualview.formats.artifact import format_validation_error

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"
LENGTH_PREFIX = struct.Struct("<I")  # precedes each BYTES element
MAX_BYTES_ELEMENTS = 1000
MAX_JSON_VALUES = 8_000_000  # more than a 1920x1080 RGB image; parsing holds the GIL
NUMERIC_TYPES = {"UINT8": "u1", "INT32": "<i4", "INT64": "<i8", "FP32": "<f4", "FP64": "<f8"}


class InputParameters(BaseModel):
    binary_data_size: NonNegativeInt | None = None


class InputTensor(BaseModel):
    name: str
    shape: Annotated[list[Annotated[int, Field(ge=0, lt=2**31)]], Field(max_length=4)]
    datatype: str
    parameters: InputParameters = InputParameters()
    data: list[Any] | None = None


class OutputParameters(BaseModel, extra="forbid"):  # an ignored extension would mislead the client
    binary_data: bool | None = None


class RequestedOutput(BaseModel):
    name: str
    parameters: OutputParameters = OutputParameters()


class RequestParameters(BaseModel):
    binary_data_output: bool = False
    min_confidence: Annotated[float, Field(ge=0, le=1)] | None = None


class InferRequest(BaseModel):
    id: str | None = None
    parameters: RequestParameters = RequestParameters()
    inputs: list[InputTensor]
    outputs: list[RequestedOutput] = []


def parse_request(
    body: bytes, json_length_header: str | None
) -> tuple[InferRequest, dict[str, np.ndarray]]:
    """Return the request, and its inputs by name. A BYTES tensor is an array of `bytes` objects.

    Raises:
        FrameError: The body is malformed.
    """
    length_text = json_length_header or str(len(body))
    if not (length_text.isdecimal() and len(length_text) < 20 and int(length_text) <= len(body)):
        raise FrameError(
            f"{JSON_LENGTH_HEADER} is {length_text!r}; it must be from 0 to {len(body)}"
        )
    offset = int(length_text)
    if body.count(b",", 0, offset) >= MAX_JSON_VALUES:
        raise FrameError(
            f"the JSON has more than the limit of {MAX_JSON_VALUES:,} values; send an image file "
            "as BYTES, or use the binary tensor extension"
        )
    try:
        request = InferRequest.model_validate_json(body[:offset])
    except ValidationError as error:
        raise FrameError(f"the request is invalid: {format_validation_error(error)}") from None
    declared_bytes = sum(each.parameters.binary_data_size or 0 for each in request.inputs)
    if declared_bytes != len(body) - offset:
        raise FrameError(
            f"binary_data_size totals {declared_bytes} bytes, but {len(body) - offset} bytes "
            "follow the JSON"
        )
    inputs = {}
    for tensor in request.inputs:
        if tensor.name in inputs:
            raise FrameError(f"the input {tensor.name!r} is repeated")
        size = tensor.parameters.binary_data_size
        try:
            if tensor.datatype not in ("BYTES", *NUMERIC_TYPES):
                raise ValueError(f"the supported datatypes are BYTES, {', '.join(NUMERIC_TYPES)}")
            if size is None:
                values = decode_json_data(tensor)
            else:
                values = decode_binary_data(tensor, memoryview(body)[offset : offset + size])
                offset += size
            if values.size != math.prod(tensor.shape):
                raise ValueError(f"it has {values.size} elements, but the shape {tensor.shape}")
            inputs[tensor.name] = values.reshape(tensor.shape)
        except (ValueError, struct.error) as error:
            raise FrameError(f"the input {tensor.name!r} is invalid: {error}") from None
    return request, inputs


def decode_binary_data(tensor: InputTensor, data: memoryview) -> np.ndarray:
    if tensor.datatype != "BYTES":
        return np.frombuffer(data, NUMERIC_TYPES[tensor.datatype])
    elements: list[bytes] = []
    while data:
        end = LENGTH_PREFIX.size + LENGTH_PREFIX.unpack_from(data)[0]
        if end > len(data):
            raise ValueError(f"the length prefix of element {len(elements)} exceeds its data")
        if len(elements) == MAX_BYTES_ELEMENTS:
            raise ValueError(f"it has more than the limit of {MAX_BYTES_ELEMENTS} elements")
        elements.append(bytes(data[LENGTH_PREFIX.size : end]))
        data = data[end:]
    return np.array(elements, object)


def decode_json_data(tensor: InputTensor) -> np.ndarray:
    if tensor.data is None:
        raise ValueError("it has neither data nor binary_data_size")
    elements = np.array(tensor.data, object).ravel()
    if tensor.datatype == "BYTES":
        try:
            return np.array([base64.b64decode(each, validate=True) for each in elements], object)
        except (TypeError, ValueError):
            raise ValueError("in JSON, each BYTES element must be a base64 string") from None
    if not all(type(each) in (int, float) for each in elements):
        raise ValueError("its data must be numbers")
    values = np.array(elements.tolist())
    with np.errstate(all="ignore"):
        converted = (
            values.astype(NUMERIC_TYPES[tensor.datatype]) if values.dtype != object else None
        )
    if converted is None or (converted.dtype.kind != "f" and (converted != values).any()):
        raise ValueError(f"a value is outside the range of {tensor.datatype}")
    return converted


def encode_response(
    request: InferRequest, fields: dict[str, Any], outputs: Mapping[str, tuple[str, np.ndarray]]
) -> tuple[bytes, dict[str, str]]:
    """Return the body and the headers of a response.

    Args:
        request: Selects the outputs and their encodings.
        fields: The response's other top-level fields.
        outputs: The datatype and values of each output, by name. BYTES elements are strings.
    """
    descriptions = []
    binary_parts = []
    for requested in request.outputs or [RequestedOutput(name=name) for name in outputs]:
        datatype, values = outputs[requested.name]
        description: dict[str, Any] = {
            "name": requested.name,
            "datatype": datatype,
            "shape": values.shape,
        }
        is_binary = requested.parameters.binary_data
        if request.parameters.binary_data_output if is_binary is None else is_binary:
            binary_parts.append(encode_binary_data(datatype, values))
            description["parameters"] = {"binary_data_size": len(binary_parts[-1])}
        else:
            description["data"] = values.ravel().tolist()
        descriptions.append(description)
    identifier = {} if request.id is None else {"id": request.id}
    text = json.dumps({**fields, **identifier, "outputs": descriptions}).encode()
    if not binary_parts:
        return text, {"Content-Type": "application/json"}
    headers = {"Content-Type": "application/octet-stream", JSON_LENGTH_HEADER: str(len(text))}
    return b"".join([text, *binary_parts]), headers


def encode_binary_data(datatype: str, values: np.ndarray) -> bytes:
    if datatype != "BYTES":
        return values.astype(NUMERIC_TYPES[datatype]).tobytes()
    elements = [each.encode() for each in values.ravel()]
    return b"".join(LENGTH_PREFIX.pack(len(each)) + each for each in elements)
