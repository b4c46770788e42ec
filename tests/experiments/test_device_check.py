import json
import subprocess
import sys
from pathlib import Path

import pytest

from experiments import device_check


@pytest.mark.slow
def test_the_small_form_passes_and_writes_records(tmp_path, monkeypatch):
    places = ["--tiny", "--cache-dir", str(tmp_path), "--output", str(tmp_path), "--only"]
    device_check.main([*places, "agreement", "encoding", "knn"])
    results = {
        path.stem: json.loads(path.read_text(encoding="utf-8"))["runs"][0]["result"]
        for path in tmp_path.glob("device_check/*.json")
    }
    assert set(results) == {"cpu-agreement", "cpu-encoding", "cpu-knn"}
    errors = results["cpu-agreement"]["errors"]
    assert len(errors) == 11 and errors["bfloat16 features"] > 0 == errors["repeated fit"]
    assert results["cpu-knn"]["same_neighbors"] > 0.99
    monkeypatch.setattr(device_check, "agreement", lambda data: {"features": float("nan")})
    with pytest.raises(SystemExit, match="features"):
        device_check.main([*places, "agreement"])


@pytest.mark.slow
def test_cells_that_start_processes_leave_the_device_to_them(tmp_path):
    program = """
import sys, jax
from experiments.benchmarks.__main__ import main
jax.config.update("jax_platforms", "none")  # opening any device here would fail
main(["--tiny", "--cache-dir", sys.argv[1], "--output", sys.argv[1], "--only", "objective"])
"""
    subprocess.run(
        [sys.executable, "-c", program, tmp_path], cwd=Path(__file__).parents[2], check=True
    )
    (run,) = json.loads((tmp_path / "benchmarks/cpu-objective.json").read_text(encoding="utf-8"))[
        "runs"
    ]
    assert run["device"] == "cpu" and run["result"]["points"] == 1000
