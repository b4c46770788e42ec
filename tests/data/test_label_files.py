import pandas as pd
import pytest

import jtemb


@pytest.fixture
def saved(tmp_path):
    """A table, and its labels as the page saves them."""
    table = pd.DataFrame({"size": [1.5, 2.5, 0.5, 4.5], "kind": list("xyxy")})
    items = jtemb.read(table, label="kind")
    column, keys = items.keys()
    labels = pd.DataFrame({"row": items.names, column: keys, "label": list("abcd")})
    return table, labels, tmp_path / "labels.csv"


def test_labels_follow_their_rows_through_a_sort(saved):
    table, labels, path = saved
    labels.to_csv(path, index=False)
    items = jtemb.read(table.sort_values("size", ignore_index=True), label="kind", labels=path)
    assert list(items.labels) == list("cabd")


def test_row_numbers_are_not_taken_for_labels(saved):
    table, labels, path = saved
    labels.drop(columns="label").to_csv(path, index=False)
    with pytest.raises(ValueError, match="Name the column of labels"):
        jtemb.read(table, label="kind", labels=path)
