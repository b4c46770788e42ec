import json

import numpy as np
import pytest

from experiments import cars, numeric
from experiments.pretrained import __main__ as pretrained
from experiments.pretrained.confidence import calibration_error


def test_the_calibration_error_worked_by_hand():
    chances, right = [0.95, 1.0, 0.25, 0.25], np.array([True, False, False, False])
    assert calibration_error(chances, right) == pytest.approx((0.95 + 0.5) / 4)


@pytest.mark.slow
def test_the_cells_learn_at_a_tiny_size(tmp_path):
    flags = ["--tiny", "--cache-dir", str(tmp_path), "--output", str(tmp_path), "--only"]
    pretrained.main([*flags, "audit-patches-textures"])
    numeric.main([*flags, "friedman"])
    audit, curved = (
        json.loads((tmp_path / f"{name}.json").read_text(encoding="utf-8"))["runs"][0]["result"]
        for name in ("pretrained/audit-patches-textures", "numeric/friedman")
    )
    assert audit["jtemb"] > 40 and curved["jtemb"] > max(curved["knn"], curved["ridge"])


@pytest.mark.slow
def test_the_cars_cells_run_on_digits(tmp_path):
    cars.main(["--tiny", "--cache-dir", str(tmp_path), "--output", str(tmp_path)])
    known, unseen = (
        json.loads((tmp_path / "cars" / f"{name}.json").read_bytes())["runs"][0]["result"]
        for name in ("known", "unseen")
    )
    assert min(known[x] for x in ("jtemb", "lda", "regression")) > 90
    assert unseen["search"]["recall_at_1"] > 85 and unseen.keys() >= cars.SEARCHES.keys()
