"""The benchmarks' tables."""

from collections.abc import Callable
from functools import partial
from typing import Any

from experiments.harness.run import Record
from experiments.report.records import NOT_RUN, hardware, markdown, read, row_of

_STAGES = {
    "encoding": ("Encoding CIFAR-10, 4,000 atoms", "plain", "the steps one by one"),
    "dictionary": ("OMP-1, 4,000 atoms, 5 rounds", "kmeans", "scikit-learn's KMeans"),
    "minibatch-mcml": (
        "A t-MCML minibatch, preconditioned, to the same loss",
        "dense",
        "dense, jaxopt's defaults",
    ),
    "minibatch-cmm": (
        "A t-CMM minibatch, preconditioned, to the same loss",
        "dense",
        "dense, jaxopt's defaults",
    ),
    "knn": ("25-NN, 10,000 queries in 50,000 x 50", "scikit_learn", "scikit-learn's brute force"),
}
_PEERS = {
    "jtemb": "jtemb, linear, compiled",
    "jtemb_cold": "the same, with compilation",
    "deep": "jtemb, one hidden layer, compiled‡",
    "deep_cold": "the same, with compilation‡",
    "linear": "jtemb, linear, compiled‡",
    "nca": "scikit-learn's NCA",
    "lmnn": "metric-learn's LMNN, cut to 30 iterations",
    "umap": "supervised UMAP, after a warm-up",
}


def stages(platform: str) -> str:
    def cells(baseline: str, title: str, result: Record) -> list[str]:
        ours, theirs = result["seconds"]["jtemb"], result["seconds"][baseline]
        rate = f"{result['share_of_rate']:.0%} of {result['product_gflops']:.0f} GFLOP/s"
        times = [f"{ours:.2f}", f"{result['compile_seconds']:.1f}"]
        return [*times, rate, f"{title}: {theirs:.2f}", f"{theirs / ours:.1f}"]

    rows = [
        row_of(label, f"benchmarks/{platform}-{cell}", partial(cells, baseline, title))
        for cell, (label, baseline, title) in _STAGES.items()
    ]
    return markdown(
        ["Work", "Seconds", "Compiling", "Product rate", "Beside", "Times faster"], rows
    )


def profiles() -> str:
    def cells(result: Record) -> list[str]:
        parts = (f"{name.replace('_', ' ')} {s:.2f}" for name, s in result["seconds"].items())
        counts = result.get("evaluations", {})
        return [", ".join(parts), ", ".join(f"{name} {n}" for name, n in counts.items())]

    chosen = ("encoding", "minibatch-mcml", "minibatch-cmm", "knn")
    rows = [row_of(cell, f"benchmarks/cpu-{cell}", cells) for cell in chosen]
    return markdown(["Cell", "Seconds", "Evaluations of the loss"], rows)


def _result(name: str) -> Any:
    record = read(f"benchmarks/{name}")
    return record["runs"][0]["result"] if record else {}


def peers() -> str:
    methods = {
        name: figures
        for cell in ("cpu-pixels", "cpu-pixels-deep")
        for name, figures in _result(cell).get("methods", {}).items()
    }

    def cells(name: str) -> list[str]:
        if name not in methods:
            return [NOT_RUN]
        seconds, accuracy = methods[name]["seconds"], methods[name]["accuracy"]
        return [f"{seconds:.1f}", f"{accuracy:.2f}", f"{methods['nca']['seconds'] / seconds:.1f}"]

    rows = [[label, *cells(name)] for name, label in _PEERS.items()]
    return markdown(["Method", "Seconds", "5-NN test accuracy, %", "Times faster than NCA"], rows)


def pipeline() -> str:
    def cells(result: Record) -> list[Any]:
        return [result["cold"]["seconds"], result["cached"]["seconds"], result["cold"]["accuracy"]]

    rows = [row_of(name.upper(), f"benchmarks/{name}-pipeline", cells) for name in ("gpu", "tpu")]
    return markdown(["Device", "Cold, s", "With the compilation cache, s", "Accuracy, %"], rows)


def epochs() -> str:
    runs = _result("cpu-epochs").get("epochs", [])
    rows = [
        [
            f"{r['rows']:,}",
            r["seconds"],
            f"{r['seconds'] / runs[0]['seconds']:.1f}",
            r["working_gib"],
        ]
        for r in runs
    ]
    return markdown(["Rows", "Seconds", "Ratio", "Working memory, GiB"], rows or [[NOT_RUN]])


def objective() -> str:
    row = row_of(
        "t-MCML",
        "benchmarks/cpu-objective",
        lambda r: [r["mcml"][k] for k in ("seconds", "buffers_gib", "process_gib")],
    )
    return markdown(["50,000 x 50", "Seconds", "XLA's buffers, GiB", "Whole process, GiB"], [row])


TABLES: dict[str, Callable[[], str]] = {
    "cpu-stages": partial(stages, "cpu"),
    "gpu-stages": partial(stages, "gpu"),
    "profiles": profiles,
    "peers": peers,
    "pipeline": pipeline,
    "epochs": epochs,
    "objective": objective,
    "benchmark-hardware": partial(hardware, "benchmarks"),
}
