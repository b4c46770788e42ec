"""Machines that lack something: a working CUDA plugin, faiss, array_record, or Linux."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from jtemb.data import load_dataset, prepared
from jtemb.run import index

PROJECT = Path(__file__).parents[2] / "pyproject.toml"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="The stand-in driver is a shell script.")
@pytest.mark.parametrize(
    ("asked", "n_notes"),
    [({}, 1), ({"JAX_PLATFORMS": "cpu"}, 0), ({"CUDA_VISIBLE_DEVICES": ""}, 0)],
)
def test_a_gpu_that_jax_cannot_use_is_named_once(asked, n_notes, tmp_path):
    (driver := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho Tesla T4\n", encoding="utf-8")
    driver.chmod(0o755)
    environment = {x: value for x, value in os.environ.items() if x != "JAX_PLATFORMS"}
    environment |= {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", **asked}
    program = "from jtemb.run import devices as d; print(d.describe_devices(), d.row_mesh().size)"
    done = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, encoding="utf-8"
    )
    if not done.stdout.startswith("cpu") and done.returncode == 0:
        pytest.skip("JAX has a real accelerator here.")
    assert done.returncode == 0 and done.stderr.count("(Tesla T4) that JAX cannot use") == n_notes


def test_without_faiss_the_search_is_exact_and_says_so(rng, monkeypatch, capsys):
    monkeypatch.setattr(index, "find_spec", lambda name: None)
    monkeypatch.setattr(index, "_has_faiss", index._has_faiss.__wrapped__)
    x = rng.normal(size=(300, 9))
    _, found = index.Index.of(x[20:], cells=index.Cells(x[:9], 1)).nearest(x[:20], 5)
    np.testing.assert_array_equal(found, cdist(x[:20], x[20:]).argsort(axis=1)[:, :5])
    (line,) = capsys.readouterr().err.splitlines()
    assert "pip install faiss-cpu" in line


@pytest.mark.slow
def test_without_array_record_a_prepared_set_is_refused_in_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(prepared, "find_spec", lambda name: None)
    with pytest.raises(OSError, match=r"^Reading fashion_mnist needs array_record.*Linux.*$"):
        load_dataset("fashion_mnist", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("python", ["3.11", "3.13"])
@pytest.mark.parametrize(
    "platform",
    ["x86_64-manylinux_2_28", "aarch64-manylinux_2_28", "aarch64-apple-darwin", "windows"],
)
def test_the_base_install_resolves_to_wheels(platform, python):
    """It asks the package index. `promise` has no wheel, and is plain Python."""
    command = [sys.executable, "-m", "uv", "pip", "compile", str(PROJECT)]
    command += ["--python-platform", platform, "--python-version", python]
    command += ["--python", sys.executable, "--only-binary", ":all:", "--no-binary", "promise"]
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "13.0"}
    done = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")
    assert done.returncode == 0 and "\njaxlib==" in done.stdout, done.stderr
