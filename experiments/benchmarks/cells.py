"""The benchmarks' cells, in an order that a TPU allows."""

import json
from collections.abc import Callable
from dataclasses import asdict
from functools import cache, partial

import jax

from experiments.benchmarks import cold, minibatch, networks, page, peers, pipeline, scale, stages
from experiments.benchmarks.isolation import in_fresh_process
from experiments.harness.provenance import provenance
from experiments.harness.run import Record, Run

# A TPU belongs to one process. These cells start processes, so they come before this one opens it.
IN_OTHER_PROCESSES: dict[str, Callable[[Run], Record]] = {
    "first-call": cold.first_call,
    "predict": cold.predict,
    "pairs": cold.pairs,
    "stopping": peers.stopping,
    "nca-mnist": peers.nca_mnist,
    "nca-usps": peers.nca_usps,
    "deep-usps": peers.deep_usps,
    "best-preset": pipeline.best_preset,
    "epochs": scale.epochs,
    "objective": scale.objective,
    "pipeline": pipeline.pipeline,
}
IN_THIS_PROCESS: dict[str, Callable[[Run], Record]] = {
    "encoding": stages.encoding,
    "dictionary": stages.dictionary,
    "minibatch-mcml": partial(minibatch.minibatch, objective="mcml"),
    "minibatch-cmm": partial(minibatch.minibatch, objective="cmm"),
    "knn": stages.knn,
    "conv-gradient": networks.conv_gradient,
    **{name: partial(networks.backbone, name=name) for name in networks.BACKBONES},
    "page": page.page,
}


def _open_device() -> Record:
    return {"platform": jax.default_backend(), "origin": provenance()}


@cache
def describe_device() -> Record:
    return in_fresh_process(_open_device)


def run_cells(run: Run) -> None:
    device = describe_device()
    on_cpu = device["platform"] == "cpu"
    too_slow = on_cpu and run.args.preset == "full" and "pipeline" not in run.args.only
    for cell, measure in (IN_OTHER_PROCESSES | IN_THIS_PROCESS).items():
        if run.wants(cell) and not (cell == "pipeline" and too_slow):
            result = measure(run)
            record = {"result": result, **device["origin"]}
            run.record(
                f"{device['platform']}-{cell}", asdict(run.size), [record], json.dumps(result)
            )
