import json

import numpy as np
import pytest

from experiments.conv import __main__ as conv
from experiments.conv.objectives import retrieval


def test_retrieval_on_a_line_worked_by_hand():
    points, labels = np.array([[0.0], [1], [2.2], [3], [9], [9]]), np.array([0, 0, 1, 0, 1, 1])
    precisions = [1 / 2, 1 / 2, 0, 1 / 4, 1 / 2, 1 / 2]
    expected = {"recall_at_1": 100 * 4 / 6, "map_at_r": 100 * np.mean(precisions)}
    assert retrieval(points, labels) == pytest.approx(expected, abs=0.01)


@pytest.mark.slow
def test_an_objectives_cell_learns_at_a_tiny_size(tmp_path):
    places = ["--cache-dir", str(tmp_path), "--output", str(tmp_path)]
    conv.main(["--tiny", *places, "--only", "seen-softmax-50"])
    (run,) = json.loads((tmp_path / "conv/seen-softmax-50.json").read_text(encoding="utf-8"))[
        "runs"
    ]
    assert run["result"]["accuracy"] > 40
