"""The benchmarks' cells, in an order that a TPU allows."""

from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import cache, partial

import jax

from experiments.benchmarks import cold, networks, page, peers, scale, stages
from experiments.benchmarks.isolation import in_fresh_process
from experiments.harness.provenance import Stopwatch, provenance
from experiments.harness.run import Record, Run

# A TPU belongs to one process. The cells that start processes come before this one opens it.
CELLS: dict[str, Callable[[Run], Record]] = {
    "command-images": partial(cold.command, kind="images"),
    "command-table": partial(cold.command, kind="table"),
    "first-call": cold.first_call,
    "nca-mnist": peers.nca_mnist,
    "deep-usps": peers.deep_usps,
    "epochs": scale.epochs,
    "objective": scale.objective,
    **{f"pipeline-{name}": partial(cold.pipeline, name=name) for name in ("paper", "best", "conv")},
    "encoding": partial(stages.encoding, name="cifar10"),
    "encoding-grey": partial(stages.encoding, name="mnist"),
    "dictionary": stages.dictionary,
    "knn": stages.knn,
    "conv-gradient": networks.conv_gradient,
    **{name: partial(networks.backbone, name=name) for name in networks.BACKBONES},
    **{f"bfloat16-{name}": partial(stages.rounded, name=name) for name in stages.ROUNDED},
    "page": page.page,
}


def _open_device() -> Record:
    return {"platform": jax.default_backend(), "origin": provenance()}


@cache
def describe_device() -> Record:
    return in_fresh_process(_open_device)


def run_cells(run: Run, names: Iterable[str] = CELLS) -> None:
    """An accelerator's records have its kind before their names."""
    for cell in filter(run.wants, names):
        platform, watch = describe_device()["platform"], Stopwatch()
        too_slow = platform == "cpu" and run.args.preset == "full" and cell.startswith("pipeline")
        if not too_slow or cell in run.args.only:
            record = {"result": CELLS[cell](run), **watch.read(), **describe_device()["origin"]}
            run.record(f"{platform}-{cell}".removeprefix("cpu-"), asdict(run.size), [record])
