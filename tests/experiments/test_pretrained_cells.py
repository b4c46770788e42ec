import json

import numpy as np
import pytest

from experiments import numeric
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
