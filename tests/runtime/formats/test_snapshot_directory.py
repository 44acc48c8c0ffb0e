"""Encoding of labels as the directory names that `--keep` writes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dualview.formats.snapshot_directory import decode_label, encode_label


@given(st.text(min_size=1, max_size=12) | st.text("%25F_./ ", min_size=1))
def test_directory_names_round_trip(label):
    assert decode_label(encode_label(label)) == label


@pytest.mark.parametrize("name", ["100%", "milk 3%fat", "a%20b", "a%2fb", "%FF", "_other", "%"])
def test_other_directory_names_are_not_decoded(name):
    assert decode_label(name) == name
