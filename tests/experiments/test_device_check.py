import json
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from experiments import device_check
from jtemb.core import mcml
from jtemb.core.patches.layer import TanhCoder


@pytest.fixture
def places(tmp_path):
    return ["--tiny", "--cache-dir", str(tmp_path), "--output", str(tmp_path), "--only"]


@pytest.mark.slow
def test_the_small_form_passes_and_writes_records(tmp_path, places):
    device_check.main([*places, "agreement-[bcg]*", "agreement-paper", "encoding", "knn"])
    results = {
        path.stem: json.loads(path.read_text(encoding="utf-8"))["runs"][0]["result"]
        for path in tmp_path.glob("device_check/*.json")
    }
    assert len(results) == 6 and results["cpu-agreement-conv"]["repeated fit"] == 0
    assert results["knn"]["same_neighbors"] > 0.99


@pytest.mark.slow
def test_a_device_that_computes_wrongly_fails(places, monkeypatch):
    """The reference chooses its device, so only the other side gets the faulty tanh."""
    right = TanhCoder.of_products

    def faulty(self, products):
        return right(self, products * (1 if jax.default_device.value else 1.2))

    monkeypatch.setattr(TanhCoder, "of_products", faulty)
    jax.clear_caches()
    try:
        with pytest.raises(SystemExit, match="paper: exact points"):
            device_check.main([*places, "agreement-paper"])
    finally:
        jax.clear_caches()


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
    (run,) = json.loads((tmp_path / "benchmarks/objective.json").read_text(encoding="utf-8"))[
        "runs"
    ]
    assert run["device"] == "cpu" and run["result"]["points"] == 1000


@pytest.mark.slow
def test_a_gradient_with_half_of_its_parts_zeroed_fails(places, monkeypatch):
    def half_frozen(z, y, alpha):
        return mcml(z.at[::2].set(jax.lax.stop_gradient(z[::2])), y, alpha)

    monkeypatch.setattr(device_check, "OBJECTIVES", {"mcml": jax.jit(half_frozen)})
    with pytest.raises(SystemExit, match="gradients: mcml"):
        device_check.main([*places, "agreement-gradients"])
