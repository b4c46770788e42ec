import json

import pytest

from experiments import gradients


@pytest.mark.slow
def test_autodiff_matches_central_differences(tmp_path):
    flags = ["--tiny", "--output", str(tmp_path), "--cache-dir", str(tmp_path)]
    gradients.main([*flags, "--only", "linear-*", "conv", "table", "centres", "margin"])
    errors = {
        path.stem: json.loads(path.read_bytes())["runs"][0]["result"]["errors"]
        for path in tmp_path.glob("gradients/*.json")
    }
    assert len(errors) == 20 and set(errors["centres"]) >= {"weights[0].bias", "alpha", "head"}
    assert max(error for parts in errors.values() for error in parts.values()) < 1e-6
