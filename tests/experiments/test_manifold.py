import json

import numpy as np
import pytest
import scipy.linalg

from experiments import manifold


def test_the_slow_directions_solve_the_papers_eigenproblem(rng):
    atoms = rng.integers(4, size=(50, 30)) + rng.integers(5, size=(50, 1))
    codes = np.eye(8)[atoms]
    gaps = (codes[:, :, None] - codes[:, None]).reshape(-1, 8)
    _, expected = scipy.linalg.eigh(gaps.T @ gaps, np.diag(codes.mean(axis=(0, 1))))
    found = manifold.slow_directions(codes.mean(axis=1), 3)
    np.testing.assert_allclose(abs(found), abs(expected[:, :3]), atol=1e-3)


@pytest.mark.slow
def test_both_methods_tell_digits_apart(tmp_path):
    manifold.main(["--tiny", "--cache-dir", str(tmp_path), "--output", str(tmp_path)])
    records = [json.loads(path.read_bytes()) for path in (tmp_path / "manifold").iterdir()]
    assert len(records) == 2 and min(x["runs"][0]["result"]["accuracy"] for x in records) > 50
