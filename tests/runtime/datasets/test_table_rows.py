"""Compact column storage."""

from hypothesis import given
from hypothesis import strategies as st

from dualview.datasets.table_rows import CategoricalColumn


@given(st.lists(st.tuples(st.text(max_size=2), st.booleans())))
def test_categorical_column_behaves_as_list(rows):
    column = CategoricalColumn("heading")
    for cell, _ in rows:
        column.append(cell)
    column.filter_rows(is_kept for _, is_kept in rows)
    assert list(column) == [cell for cell, is_kept in rows if is_kept]
