"""The grouping of stills into sequences."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from dualview.batch.planning import Still, assign_sequence_ids


@given(st.lists(st.tuples(st.sampled_from([b"a", b"b"]), st.integers(0, 10).map(lambda n: 30 * n))))
def test_sequence_continues_only_within_a_directory_and_under_the_gap(keys):
    stills = [Still(b"%d" % index, *key, "", "") for index, key in enumerate(sorted(keys))]
    for (first_id, first), (second_id, second) in pairwise(assign_sequence_ids(stills, 60)):
        continues = first.directory == second.directory and second.timestamp < first.timestamp + 60
        assert second_id == (first_id if continues else second.name)
