"""The Open Inference Protocol, with NVIDIA's client and with plain JSON."""

import base64
import json
import random
from contextlib import closing

import numpy as np
import pytest
import tritonclient.http as triton

from dualview import FrameError
from dualview.server.tensors import parse_request
from dualview_testing.fake_backend import draw_background, draw_discs
from dualview_testing.service import encode_disc

INFER_PATH = "/v2/models/dualview/infer"
PIXEL = {"name": "image", "datatype": "UINT8", "shape": [1, 1, 3], "data": [255, 0, 0]}


@pytest.fixture
def triton_client(client):
    with closing(triton.InferenceServerClient(f"127.0.0.1:{client.port}")) as opened:
        yield opened


def create_input(name, datatype, values, is_binary=True):
    return triton.InferInput(name, values.shape, datatype).set_data_from_numpy(values, is_binary)


def test_metadata_describes_the_outputs_of_a_batch_of_files(triton_client):
    assert triton_client.is_server_live() and triton_client.is_server_ready()
    assert triton_client.is_model_ready("dualview", "1") and not triton_client.is_model_ready("x")
    assert "binary_tensor_data" in triton_client.get_server_metadata()["extensions"]
    files = np.array([encode_disc(color) for color in ("green", "unknown", "red")], object)
    result = triton_client.infer(
        "dualview", [create_input("image", "BYTES", files)], request_id="7"
    )
    assert result.as_numpy("label").tolist() == [b"green", b"", b"red"]
    assert result.as_numpy("class_id").tolist() == [1, -1, 0]
    assert result.get_response()["id"] == "7"
    for output in triton_client.get_model_metadata("dualview")["outputs"]:
        assert result.as_numpy(output["name"]).shape == (3,) * len(output["shape"])


@pytest.mark.parametrize("is_binary", [True, False])
def test_rgb_tensor_with_boxes(triton_client, is_binary):
    frame = draw_discs(draw_background(120, 60), ("red", 30, 30, 15), ("blue", 90, 30, 15))
    boxes = np.array([[75, 15, 105, 45], [15, 15, 45, 45]], np.float32)
    inputs = [
        create_input("image", "UINT8", frame[..., ::-1], is_binary),
        create_input("boxes", "FP32", boxes),
    ]
    outputs = [
        triton.InferRequestedOutput("confidence", binary_data=not is_binary),
        triton.InferRequestedOutput("class_id", binary_data=is_binary),
    ]
    result = triton_client.infer("dualview", inputs, outputs=outputs)
    assert result.as_numpy("class_id").tolist() == [2, 0] and result.as_numpy("label") is None
    assert (result.as_numpy("confidence") > 0.9).all()


def test_client_receives_the_cause_of_an_error(triton_client):
    files = np.array([encode_disc("red"), b"text"], object)
    with pytest.raises(triton.InferenceServerException, match="image 1: not a readable image"):
        triton_client.infer("dualview", [create_input("image", "BYTES", files)])


def test_json_request_carries_a_file_as_base64(client):
    data = [base64.b64encode(encode_disc("blue")).decode()]
    tensor = {"name": "image", "datatype": "BYTES", "shape": [1], "data": data}
    outputs = client.post(INFER_PATH, json={"inputs": [tensor]}).json()["outputs"]
    assert outputs[0] == {"name": "label", "datatype": "BYTES", "shape": [1], "data": ["blue"]}


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"name": "pixels"}, "expected 'image'"),
        ({"shape": [2, 1, 3]}, "3 elements"),
        ({"shape": [3, 1, 1]}, "[H, W, 3]"),
        ({"shape": [0, 1, 3], "data": []}, "shape"),
        ({"data": [256, 0, 0]}, "range of UINT8"),
        ({"data": [10**30, 0, 0]}, "range of UINT8"),
        ({"data": [[1], 2, "3"]}, "numbers"),
        ({"datatype": "FP32"}, "UINT8 RGB"),
        ({"datatype": "BYTES"}, "base64"),
        ({"parameters": {"binary_data_size": 3}}, "0 bytes follow"),
    ],
)
def test_invalid_tensor_names_its_cause(client, changes, expected_message):
    response = client.post(INFER_PATH, json={"inputs": [PIXEL | changes]})
    assert response.status_code == 400 and expected_message in response.json()["error"]


def test_corrupted_binary_request_is_parsed_or_rejected():
    tensor = {"name": "image", "datatype": "BYTES", "shape": [2]}
    header = json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": 11}}]}).encode()
    rng = random.Random(0)
    outcomes = set()
    for _ in range(500):
        body = bytearray(header + b"\1\0\0\0a\2\0\0\0bc")
        body[-rng.randrange(1, 70)] = rng.randrange(60)
        try:
            outcomes.add(parse_request(bytes(body), str(len(header)))[1]["image"].shape)
        except FrameError:
            outcomes.add("rejected")
    assert outcomes == {(2,), "rejected"}
