import socket
import subprocess
import sys

import numpy as np
import pytest

from jtemb.run.devices import in_threads
from tests.run import spread_job


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return spread_job.job(tmp_path_factory.mktemp("alone"))


def launch(folder, layout):
    command = [sys.executable, spread_job.__file__, str(folder)]
    if layout == "four devices":
        return [subprocess.Popen([*command, "4"])]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    return [subprocess.Popen([*command, "1", port, process]) for process in "01"]


@pytest.mark.parametrize(("layout", "n_devices"), [("four devices", 4), ("two hosts", 2)])
@pytest.mark.slow
def test_divided_work_equals_one_devices(alone, tmp_path, layout, n_devices):
    processes = launch(tmp_path, layout)
    try:
        assert [process.wait(timeout=400) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()
    assert [path.name for path in tmp_path.glob("model-*")] == ["model-0"]
    for process in range(len(processes)):
        spread = np.load(tmp_path / f"results-{process}.npz")
        for name in ("atoms", "codes", "loss", "gradient", "alpha_gradient", "neighbours"):
            np.testing.assert_allclose(spread[name], alone[name], 1e-4, 1e-4, err_msg=name)
        # Rounding may send a near tie in max pooling the other way.
        assert np.linalg.norm(spread["conv"] - alone["conv"]) < 0.02 * np.linalg.norm(alone["conv"])
        for name in ("linear", "deep"):
            assert spread[name] == pytest.approx(alone[name], abs=0.025) and spread[name] > 0.6
        assert spread["rows_on_a_device"] * n_devices == alone["rows_on_a_device"]
        assert spread["pairs"].sum() == 750 * 749 / 2 and len(spread["pairs"]) == n_devices
        assert spread["pairs"].max() < 1.4 * spread["pairs"].mean()
        assert spread["resumed_at"] == 4
        assert spread["streamed"] == pytest.approx(spread["resident"], rel=0.02)


def test_reading_runs_one_item_ahead_and_keeps_the_order():
    taken = []
    stream = in_threads(str, (taken.append(n) or n for n in range(5)))
    assert next(stream) == "0" and taken == [0, 1]
    assert list(stream) == list("1234")
