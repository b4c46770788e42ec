"""Several hosts that run one experiment. Each does all of the work's steps, and the first writes.

The cluster is read from environment variables alone. JAX's own detection is switched off, since it
may wait minutes for a cloud's metadata server.
"""

import hashlib
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

_TPU_PORT = 8482
_FIRST_SLURM_PORT, _N_SLURM_PORTS = 61_440, 4096


class Cluster(NamedTuple):
    """`gpu` is the one that this process takes, if it shares its host's with other processes."""

    first_host: str
    port: int
    n_processes: int
    process: int
    gpu: int | None = None


def _variable(environment: Mapping[str, str], name: str) -> str:
    if not environment.get(name):
        raise SystemExit(f"This looks like a cluster, but {name} is not set. Set it, or --alone.")
    return environment[name]


def _number(environment: Mapping[str, str], name: str, default: int | None = None) -> int:
    if default is not None and not environment.get(name):
        return default
    if not (text := _variable(environment, name)).isdecimal():
        raise SystemExit(f"{name} must be a whole number, but is {text!r}.")
    return int(text)


def _slurm(environment: Mapping[str, str]) -> Cluster | None:
    # A batch script is told the job's tasks too, and is one process. Only `srun` starts a step's.
    if (n_tasks := _number(environment, "SLURM_STEP_NUM_TASKS", 1)) == 1:
        return None
    # The first of "gpu[07-09,12],other" is "gpu07".
    hosts = re.sub(r"\[(\d+)[^\]]*\]", r"\1", _variable(environment, "SLURM_STEP_NODELIST"))
    # Jobs, and a job's steps, may share a host, so each gets a port of its own.
    step = _number(environment, "SLURM_JOB_ID") + 257 * _number(environment, "SLURM_STEP_ID", 0)
    port = _FIRST_SLURM_PORT + step % _N_SLURM_PORTS
    shares_a_host = n_tasks > _number(environment, "SLURM_STEP_NUM_NODES")
    visible = environment.get("CUDA_VISIBLE_DEVICES")
    shares_gpus = shares_a_host and (visible is None or "," in visible)
    gpu = _number(environment, "SLURM_LOCALID") if shares_gpus else None
    return Cluster(hosts.split(",")[0], port, n_tasks, _number(environment, "SLURM_PROCID"), gpu)


def _tpu_pod(environment: Mapping[str, str]) -> Cluster | None:
    listed = environment.get("TPU_PROCESS_ADDRESSES") or environment.get("TPU_WORKER_HOSTNAMES")
    workers, n_slices = (listed or "").split(","), _number(environment, "MEGASCALE_NUM_SLICES", 1)
    if not listed or len(workers) * n_slices == 1:
        return None
    first, process = workers[0], _number(environment, "TPU_WORKER_ID")
    if n_slices > 1:
        first = _variable(environment, "MEGASCALE_COORDINATOR_ADDRESS")
        process += len(workers) * _number(environment, "MEGASCALE_SLICE_ID")
    return Cluster(first.partition(":")[0], _TPU_PORT, len(workers) * n_slices, process)


def cluster_of(environment: Mapping[str, str]) -> Cluster | None:
    """The step of Slurm or the TPU pod that this process is one of. None if it is alone."""
    if (cluster := _slurm(environment) or _tpu_pod(environment)) is None:
        return None
    return cluster._replace(port=_number(environment, "JAX_COORDINATOR_PORT", cluster.port))


def join_cluster() -> None:
    """Start `jax.distributed` if this process is one of several, and has not started it yet."""
    if jax.distributed.is_initialized() or (cluster := cluster_of(os.environ)) is None:
        return
    jax.distributed.initialize(
        os.environ.get("JAX_COORDINATOR_ADDRESS") or f"{cluster.first_host}:{cluster.port}",
        cluster.n_processes,
        cluster.process,
        local_device_ids=None if "JAX_LOCAL_DEVICE_IDS" in os.environ else cluster.gpu,
        cluster_detection_method="deactivate",
        coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS"),
    )


def are_several() -> bool:
    """One host never opens its device to find that out: a child process may need the TPU."""
    return jax.distributed.is_initialized() and jax.process_count() > 1


def is_first() -> bool:
    return not are_several() or jax.process_index() == 0


def require_one(work: str) -> None:
    if are_several():
        raise SystemExit(f"{work} needs one host. Start one process, or give --alone.")


def wait_for_all() -> None:
    if are_several():
        multihost_utils.sync_global_devices("experiments")


def exists(path: Path) -> bool:
    """The first host's answer. Hosts that took different branches would wait for each other."""
    if not are_several():
        return path.exists()
    return bool(multihost_utils.broadcast_one_to_all(np.int32(is_first() and path.exists())))


@contextmanager
def first_before_others() -> Iterator[None]:
    """For work that may download: the other hosts then find its files."""
    if not is_first():
        wait_for_all()
    try:
        yield
    finally:
        if is_first():
            wait_for_all()


def _of_each_host(number: int) -> np.ndarray:
    return np.asarray(multihost_utils.process_allgather(np.int32(number)))


def check_alike(work: str, cache: Path) -> None:
    """All hosts must have been given the same `work`, and must see the first one's `cache`."""
    if not are_several():
        return
    if len(set(_of_each_host(int(hashlib.sha256(work.encode()).hexdigest()[:7], 16)))) > 1:
        raise SystemExit(
            "The hosts have different flags or code. Give --alone for each to do its own work."
        )
    mark = cache / f".host-{_of_each_host(uuid.uuid4().int % 2**31)[0]}"
    if is_first():
        cache.mkdir(parents=True, exist_ok=True)
        mark.touch()
    wait_for_all()
    seen = _of_each_host(mark.exists())
    if is_first():
        mark.unlink()
    if not seen.all():
        raise SystemExit(f"Give a --cache-dir that all hosts share. They do not share {cache}.")
