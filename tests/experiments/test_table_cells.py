import json

import numpy as np
import pandas as pd
import pytest

from experiments import tables


def test_copies_of_a_row_stay_on_one_side_and_every_row_is_tested_once():
    x, y = tables.made_up(60, 4)
    parts = tables.folds(pd.concat([x, x]), np.tile(y, 2))
    assert sum(len(truth) for *_, truth in parts) == 120
    assert all(train.merge(test).empty for train, _, test, _ in parts)


@pytest.mark.slow
def test_each_method_and_kernel_beats_chance(tmp_path):
    cells = ["jtemb-car", "boosting-car", "ablation-car"]
    folders = ["--cache-dir", str(tmp_path), "--output", str(tmp_path)]
    tables.main(["--tiny", *folders, "--only", *cells])
    for cell in cells:
        runs = json.loads((tmp_path / f"tables/{cell}.json").read_bytes())["runs"]
        for key in (*tables.KERNELS, "one") if "ablation" in cell else [None]:
            assert np.mean([run["result"].get(key, run["result"])["accuracy"] for run in runs]) > 68
