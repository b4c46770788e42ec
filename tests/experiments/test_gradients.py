import json

import pytest

from experiments import gradients


@pytest.mark.slow
def test_autodiff_matches_central_differences(tmp_path):
    flags = ["--tiny", "--output", str(tmp_path), "--cache-dir", str(tmp_path)]
    deep = ["term-semi-supervised", "term-gaussian-autoencoder", "term-margin"]
    gradients.main([*flags, "--only", "linear-*", *deep])
    errors = json.loads((tmp_path / "gradients/errors.json").read_text(encoding="utf-8"))["runs"][
        0
    ]["result"]["errors"]
    assert len(errors) == 19 and set(errors["linear-cmm-t-row"]) == {"W", "alpha"}
    assert max(error for parts in errors.values() for error in parts.values()) < 1e-6
