"""Limits on the messages of the Open Inference Protocol."""

import pytest

from dualview.errors import FrameError
from dualview.server.tensors import MAX_JSON_VALUES, parse_request


def test_oversized_json_tensor_is_refused_before_it_is_parsed():
    with pytest.raises(FrameError, match="binary tensor extension"):
        parse_request(b'{"inputs": [{"data": [' + b"0," * MAX_JSON_VALUES, None)
