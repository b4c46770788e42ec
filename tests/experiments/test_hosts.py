import json
import os
import socket
import subprocess
import sys

import jax
import pytest

from experiments import gradients
from experiments.harness import hosts
from experiments.harness.experiment import Experiment
from experiments.harness.hosts import Cluster, cluster_of
from experiments.harness.run import ROOT

STEP = {
    "SLURM_JOB_ID": "5",
    "SLURM_STEP_NODELIST": "gpu[07-09,12],other",
    "SLURM_STEP_NUM_NODES": "5",
    "SLURM_STEP_NUM_TASKS": "5",
    "SLURM_PROCID": "3",
    "SLURM_LOCALID": "1",
}
CROWDED = STEP | {"SLURM_STEP_NUM_TASKS": "10"}
POD = {"TPU_WORKER_HOSTNAMES": "a,b,c", "TPU_WORKER_ID": "2"}
SLICES = {
    "MEGASCALE_NUM_SLICES": "2",
    "MEGASCALE_SLICE_ID": "1",
    "MEGASCALE_COORDINATOR_ADDRESS": "z:8080",
}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, None),
        ({"SLURM_JOB_ID": "5", "SLURM_NTASKS": "8", "SLURM_PROCID": "0"}, None),  # no srun
        (STEP | {"SLURM_NTASKS": "8", "SLURM_STEP_NUM_TASKS": "1"}, None),
        (STEP, Cluster("gpu07", 61445, 5, 3)),
        (STEP | {"SLURM_STEP_NODELIST": "r[1-2]n[3,4]"}, Cluster("r1n3", 61445, 5, 3)),
        (STEP | {"JAX_COORDINATOR_PORT": "99"}, Cluster("gpu07", 99, 5, 3)),
        (CROWDED | {"CUDA_VISIBLE_DEVICES": "0,1"}, Cluster("gpu07", 61445, 10, 3, gpu=1)),
        (CROWDED | {"CUDA_VISIBLE_DEVICES": "1"}, Cluster("gpu07", 61445, 10, 3)),
        ({"TPU_WORKER_HOSTNAMES": "localhost", "TPU_WORKER_ID": "0"}, None),
        (POD, Cluster("a", 8482, 3, 2)),
        (POD | {"TPU_PROCESS_ADDRESSES": "p:1,p:2,q:1,q:2"}, Cluster("p", 8482, 4, 2)),
        (POD | SLICES, Cluster("z", 8482, 6, 5)),
    ],
)
def test_the_cluster_is_read_from_the_environment(environment, expected):
    assert cluster_of(environment) == expected


def test_a_cluster_that_is_half_described_names_what_it_lacks():
    with pytest.raises(SystemExit, match="TPU_WORKER_ID is not set"):
        cluster_of({"TPU_WORKER_HOSTNAMES": "a,b"})
    with pytest.raises(SystemExit, match="SLURM_PROCID must be a whole number"):
        cluster_of(STEP | {"SLURM_PROCID": "first"})


def test_a_pod_is_joined_without_detection_unless_alone_or_listing(monkeypatch, tmp_path):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *x, **more: calls.append((x, more)))
    for name, value in (POD | {"TPU_WORKER_HOSTNAMES": "127.0.0.1," * 2 + "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    main, cache = Experiment("test", "", lambda run: run.wants("cell")), f"--cache-dir={tmp_path}"
    main([cache, "--alone"])
    main([cache, "--list"])
    assert not calls
    main([cache])
    ((places, options),) = calls
    assert places == ("127.0.0.1:8482", 3, 2)
    assert options["cluster_detection_method"] == "deactivate"


def test_work_for_one_host_is_refused_on_several(monkeypatch):
    monkeypatch.setattr(hosts, "are_several", lambda: True)
    with pytest.raises(SystemExit, match="needs one host"):
        gradients.main([])


# Each process notes what it puts in place, and has JAX's detection of clusters taken away.
HOST = """
import os, runpy, sys
from jax._src import clusters

def note(event, arguments):
    if event == "os.rename":
        print("wrote", os.fsdecode(arguments[1]), file=sys.stderr)

del clusters.ClusterEnv.auto_detect_unset_distributed_params
sys.addaudithook(note)
runpy.run_module("experiments.run", run_name="__main__")
"""


def on_two_hosts(flags_by_host, folder):
    """Each host's exit status, output and errors, as two tasks of `srun` on this machine."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    step = STEP | {"SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_STEP_NUM_NODES": "1"}
    step |= {"SLURM_STEP_NUM_TASKS": "2", "JAX_COORDINATOR_PORT": str(port)}
    step["JAX_COORDINATOR_BIND_ADDRESS"] = f"127.0.0.1:{port}"
    inherited = {k: v for k, v in os.environ.items() if k != "JAX_COORDINATOR_ADDRESS"}
    processes, logs = [], [(folder / f"{n}.out", folder / f"{n}.err") for n in range(2)]
    try:
        for number, (flags, (out, err)) in enumerate(zip(flags_by_host, logs, strict=True)):
            own = inherited | step | dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID"), str(number))
            command = [sys.executable, "-c", HOST, "--tiny", "--dataset=digits", *flags]
            with out.open("wb") as stdout, err.open("wb") as stderr:
                options = {"cwd": ROOT, "env": own, "stdout": stdout, "stderr": stderr}
                processes.append(subprocess.Popen(command, **options))
        statuses = [process.wait(timeout=400) for process in processes]
    finally:
        for process in processes:
            process.kill()
    return statuses, *([path.read_text("utf-8") for path in x] for x in zip(*logs, strict=True))


@pytest.mark.slow
def test_two_hosts_share_a_run_and_the_first_writes(tmp_path):
    flags = [f"--cache-dir={tmp_path / 'cache'}", f"--output={tmp_path / 'output'}"]
    flags += ["--set=embedding__beta=0.01,0.1", "--seeds=1", "--score-on=test"]
    statuses, printed, errors = on_two_hosts([flags, flags], tmp_path)
    assert statuses == [0, 0], errors
    path = tmp_path / "output/run/digits-paper,embedding__beta=0.01,seeds=1.json"
    (run,) = json.loads(path.read_bytes())["runs"]
    assert run["device"] == "2 x cpu" and run["result"]["accuracy"] > 80
    assert f"wrote {path}" in errors[0] and f"wrote {tmp_path}" not in errors[1]
    assert {".csv", ".md", ".png"} < {path.suffix for path in (tmp_path / "output").iterdir()}
    assert "accuracy" in printed[0] and "accuracy" not in printed[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "message"), [("--cache-dir={}/{}", "all hosts share"), ("--seeds=1{1}", "--alone")]
)
def test_hosts_with_other_caches_or_flags_are_told_so(tmp_path, flag, message):
    flags = [[f"--cache-dir={tmp_path}", flag.format(tmp_path, number)] for number in range(2)]
    statuses, _, errors = on_two_hosts(flags, tmp_path)
    assert statuses == [1, 1] and message in errors[0] and message in errors[1]
