import json

from experiments import gradients


def test_autodiff_matches_central_differences(tmp_path):
    flags = ["--tiny", "--output", str(tmp_path), "--cache-dir", str(tmp_path)]
    gradients.main([*flags, "--only", "linear-*", "deep-mcml-t-joint"])
    errors = json.loads((tmp_path / "gradients/errors.json").read_text())["runs"][0]["result"][
        "errors"
    ]
    assert len(errors) == 13 and set(errors["linear-cmm-t-row"]) == {"W", "alpha"}
    assert max(error for parts in errors.values() for error in parts.values()) < 1e-6
