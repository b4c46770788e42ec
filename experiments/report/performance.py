"""The benchmarks' tables."""

from collections.abc import Callable
from functools import partial, reduce
from operator import getitem
from typing import Any

from experiments.harness.cells import mean_and_deviation
from experiments.harness.run import Record
from experiments.report.records import NOT_RUN, hardware, markdown, read, row_of

_STAGES = {
    "encoding": ("Encoding CIFAR-10, 4,000 atoms", "plain", "the steps one by one"),
    "dictionary": ("OMP-1, 4,000 atoms, 5 rounds", "kmeans", "scikit-learn's KMeans"),
    "minibatch-mcml": ("A t-MCML minibatch, to the same loss", "dense", "dense, jaxopt's defaults"),
    "minibatch-cmm": ("A t-CMM minibatch, to the same loss", "dense", "dense, jaxopt's defaults"),
    "knn": ("25-NN, 10,000 queries in 50,000 x 50", "scikit_learn", "scikit-learn's brute force"),
}
_OTHERS = {
    "nca": "scikit-learn's NCA",
    "lmnn": "metric-learn's LMNN, cut to 30 iterations",
    "umap": "supervised UMAP, after a warm-up",
}
# Each problem's name, and ours among its methods.
_FITS = {
    "stopping": ("10,000 MNIST rows to 30-D, MCML", {"jtemb": "the default stop"}),
    "nca-mnist": ("10,000 MNIST rows to 30-D, NCA", {"jtemb": '`objective="nca"`'}),
    "nca-usps": ("USPS to 30-D, NCA", {"jtemb": '`objective="nca"`'}),
    "deep-usps": (
        "USPS to 2-D, deep",
        {"jtemb": "500-500-2000", "quick": "the quick network (opt-in)"},
    ),
}
# Each comparison's work, its peer's name, its cell, and where our time and the peer's are.
_PEERS = [
    ("`jtemb predict`, one image", "importing JAX and scikit-learn", "predict", "jtemb", "imports"),
    ("NCA on 10,000 MNIST rows", "scikit-learn", "nca-mnist", "jtemb.seconds", "nca.seconds"),
    ("USPS to 2-D, quick network", "supervised UMAP", "deep-usps", "quick.seconds", "umap.seconds"),
    ("25-NN, 10,000 in 50,000 x 50", "faiss's flat index", "knn", "seconds.jtemb", "seconds.faiss"),
]


def _record_name(platform: str, cell: str) -> str:
    """The benchmark on real data, or else the device check's on made-up data of its shape."""
    name = f"benchmarks/{platform}-{cell}"
    return name if read(name) else f"device_check/{platform}-{cell}"


def peers() -> str:
    def cells(cell: str, *places: str) -> list[str]:
        try:
            a, b = (reduce(getitem, at.split("."), _result(f"cpu-{cell}")) for at in places)
        except KeyError:
            return [NOT_RUN]
        return [f"{a:.3g}", f"{b:.3g}", f"{b / a:.2f}"]

    rows = [[work, peer, *cells(*where)] for work, peer, *where in _PEERS]
    return markdown(["Work", "Beside", "Seconds", "Its seconds", "Times faster"], rows)


def stages(platform: str) -> str:
    def cells(baseline: str, title: str, result: Record) -> list[str]:
        ours, theirs = result["seconds"]["jtemb"], result["seconds"][baseline]
        rate = f"{result['share_of_rate']:.0%} of {result['product_gflops']:.0f} GFLOP/s"
        times = [f"{ours:.2f}", f"{result['compile_seconds']:.1f}"]
        return [*times, rate, f"{title}: {theirs:.2f}", f"{theirs / ours:.1f}"]

    rows = [
        row_of(label, _record_name(platform, cell), partial(cells, baseline, title))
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
    if pairs := _result("cpu-pairs").get("jtemb"):
        rows.append(["pairs", ", ".join(f"{name} {s:.3f}" for name, s in pairs.items())])
    return markdown(["Cell", "Seconds", "Evaluations of the loss"], rows)


def _result(name: str) -> Any:
    record = read(f"benchmarks/{name}")
    return record["runs"][0]["result"] if record else {}


def fits() -> str:
    rows = []
    for cell, (problem, ours) in _FITS.items():
        result = _result(f"cpu-{cell}")
        for name, label in (ours | _OTHERS).items():
            if figures := result.get(name):
                accuracy = mean_and_deviation(figures.get("accuracies", [figures["accuracy"]]))
                more = [figures.get(key, "") for key in ("compiling", "epochs")]
                rows.append([problem, label, f"{figures['seconds']:.1f}", *more, accuracy])
    return markdown(
        ["Problem", "Method", "Seconds", "XLA's part", "Epochs", "5-NN test accuracy, %"],
        rows or [[NOT_RUN]],
    )


def first_call() -> str:
    rows = [
        [
            name,
            *(f"{times[key]:.2f}" for key in ("first", "compiling", "again", "half", "twice")),
            times["recompiled"],
        ]
        for name, times in _result("cpu-first-call").items()
    ]
    header = [
        "Processor seconds",
        "First",
        "XLA's part",
        "Again",
        "Half the rows",
        "Twice",
        "New compilations",
    ]
    return markdown(header, rows or [[NOT_RUN]])


def best_preset() -> str:
    def cells(result: Record) -> list[Any]:
        return [f"{result['seconds'] / 60:.1f}", result["peak_gib"], result["accuracy"]]

    row = row_of('`preset("best")`', "benchmarks/cpu-best-preset", cells)
    return markdown(["CIFAR-10, fit and test", "Minutes", "Peak GiB", "Accuracy, %"], [row])


def bfloat16() -> str:
    def cells(result: Record) -> list[str]:
        ratio = result["seconds"]["jtemb"] / result["seconds"]["bfloat16"]
        auto = "bfloat16" if result["auto_is_bfloat16"] else "float32"
        return [f"{ratio:.2f}", f"{result['bfloat16_error']:.1%}", auto]

    rows = [row_of(x.upper(), _record_name(x, "encoding"), cells) for x in ("cpu", "gpu", "tpu")]
    header = ["Encoding in bfloat16", "Times faster", "Error of the codes", '"auto" picks']
    return markdown(header, rows)


def pipeline() -> str:
    def cells(result: Record) -> list[Any]:
        return [result["cold"]["seconds"], result["cached"]["seconds"], result["cold"]["accuracy"]]

    rows = [row_of(name.upper(), _record_name(name, "pipeline"), cells) for name in ("gpu", "tpu")]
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
    "fits": fits,
    "first-call": first_call,
    "best-preset": best_preset,
    "bfloat16": bfloat16,
    "pipeline": pipeline,
    "epochs": epochs,
    "objective": objective,
    "benchmark-hardware": partial(hardware, "benchmarks", "device_check"),
}
