"""The 2012 paper's tables, with its published figures in brackets beside ours."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from experiments.harness.cells import mean_and_deviation
from experiments.harness.figures import is_pooled
from experiments.harness.run import Record
from experiments.report.records import NOT_RUN, hardware, markdown, read, values
from experiments.stl10 import SMALL_SIDE

# Kiros and Szepesvári (2012), Tables 1 to 6. Columns are the dictionaries P, RP and D.
PUBLISHED: dict[str, dict[str, tuple[float, ...]]] = {
    "cifar10": {
        "cmm-1": (49.18, 47.27, 49.75),
        "mcml-1": (50.25, 48.40, 50.46),
        "cmm-5": (61.84, 60.95, 62.17),
        "mcml-5": (64.01, 63.14, 64.31),
        "cmm-10": (67.01, 66.39, 68.09),
        "mcml-10": (68.72, 67.66, 69.68),
        "cmm-100": (79.44, 78.21, 79.78),
        "mcml-100": (78.69, 78.69, 80.12),
        "svm": (80.0,),
    },
    "stl10": {"cmm": (53.77, 52.88, 54.23), "mcml": (51.82, 44.84, 49.18), "svm": (58.0,)},
    "mnist": {
        "cmm-1": (2.51, 2.98),
        "mcml-1": (2.60, 2.74),
        "cmm-5": (1.05, 1.23),
        "mcml-5": (1.06, 1.06),
        "cmm-10": (0.79, 0.87),
        "mcml-10": (0.93, 0.80),
        "cmm-100": (0.46, 0.52),
        "mcml-100": (0.44, 0.51),
        "svm": (0.40,),
    },
}
_DICTIONARIES = ("P", "RP", "D")
MAIN_JOB = "mnist/P-mcml-100,rounds=10,neighbors=10"
SMALL_STL = f",side={SMALL_SIDE}"
CHECK = ",train_images=6000,atoms=400,epochs=3,batch_size=1500,schedule=paper"


def _figure(record: Record | None, as_error: bool = False) -> str:
    if record is None:
        return NOT_RUN
    figures = [100 - value if as_error else value for value in values(record, "accuracy")]
    return mean_and_deviation(figures) + "†" * is_pooled(record)


def published_table(data: str) -> str:
    """STL-10's three dictionaries are compared on small images, with P at full size beside them."""
    rows, suffix = [], SMALL_STL * (data == "stl10")
    header = ["Method", *_DICTIONARIES[: 2 + (data != "mnist")]]
    for cell, figures in PUBLISHED[data].items():
        method, _, share = cell.partition("-")
        label = "L2-SVM" if method == "svm" else f"t-{method.upper()}"
        ours = [_figure(read(f"{data}/{x}-{cell}{suffix}"), data == "mnist") for x in header[1:]]
        cells = [f"{mine} ({theirs:.2f})" for mine, theirs in zip(ours, figures, strict=False)]
        if suffix:
            cells += [""] * (3 - len(cells)) + [_figure(read(f"{data}/P-{cell}"))]
        rows.append([f"{label}, {share}% of the labels" if share else label, *cells])
    return markdown(header + ["P at 96x96"] * bool(suffix), rows)


def schedules() -> str:
    """The paper's schedule with all the labels takes the k that the pooled one chose."""

    def with_paper_schedule(data: str, cell: str) -> Record | None:
        pooled = read(f"{data}/{cell}")
        return pooled and read(f"{data}/{cell},neighbors={values(pooled, 'k')[0]},schedule=paper")

    rows = {
        "CIFAR-10, D, t-MCML, accuracy": (
            with_paper_schedule("cifar10", "D-mcml-100"),
            read("cifar10/D-mcml-100"),
            PUBLISHED["cifar10"]["mcml-100"][2],
        ),
        **{
            f"CIFAR-10, {atoms}, t-{method.upper()} with {share}% of the labels, accuracy": (
                read(f"cifar10/{atoms}-{method}-{share},schedule=paper"),
                read(f"cifar10/{atoms}-{method}-{share}"),
                PUBLISHED["cifar10"][f"{method}-{share}"][_DICTIONARIES.index(atoms)],
            )
            for atoms, method, share in (("D", "mcml", 5), ("D", "cmm", 5), ("RP", "cmm", 10))
        },
        "MNIST, P, t-MCML, error": (
            with_paper_schedule("mnist", "P-mcml-100"),
            read("mnist/P-mcml-100"),
            PUBLISHED["mnist"]["mcml-100"][0],
        ),
        "MNIST, P, t-CMM with 5% of the labels, error": (
            read("mnist/P-cmm-5"),
            read("mnist/P-cmm-5,schedule=pooled"),
            PUBLISHED["mnist"]["cmm-5"][0],
        ),
    }
    lines = [
        [title, *(_figure(one, "error" in title) for one in records), published]
        for title, (*records, published) in rows.items()
    ]
    return markdown(["Cell", "The paper's schedule", "Pooled", "The paper"], lines)


def draws() -> str:
    """The two cells with 1% of the labels that are furthest from the paper's single figure."""
    rows = []
    for title, data, atoms, cell in (
        ("CIFAR-10, D, t-MCML, accuracy", "cifar10", "D", "mcml-1"),
        ("MNIST, RP, t-CMM, error", "mnist", "RP", "cmm-1"),
    ):
        record, as_error = read(f"{data}/{atoms}-{cell},seeds=10"), "error" in title
        scores = np.array(values(record, "accuracy") if record else [])
        scores = 100 - scores if as_error else scores
        span = f"{scores.min():.2f} to {scores.max():.2f}" if record else ""
        published = PUBLISHED[data][cell][_DICTIONARIES.index(atoms)]
        rows.append([title, _figure(record, as_error), span, published])
    return markdown(["1% of the labels", "Ten draws", "Their range", "The paper"], rows)


def headline() -> str:
    def row(label: str, data: str, share: str) -> list[str]:
        cells = (f"mcml{share}", f"cmm{share}", "svm")
        ours = [_figure(read(f"{data}/P-{cell}"), data == "mnist") for cell in cells]
        theirs = [PUBLISHED[data][cell][0] for cell in cells]
        return [label, *(f"{a} ({b:.2f})" for a, b in zip(ours, theirs, strict=True))]

    rows = [
        row("CIFAR-10, accuracy", "cifar10", "-100"),
        row("STL-10, accuracy", "stl10", ""),
        row("MNIST, error", "mnist", "-100"),
    ]
    return markdown(["Data", "t-MCML", "t-CMM", "L2-SVM"], rows)


def stopping() -> str:
    def row(cell: str) -> list[str]:
        if (record := read(f"stl10/P-{cell}{SMALL_STL}")) is None:
            return [NOT_RUN]
        accuracies, epochs = (
            values(record, "accuracy"),
            " ".join(map(str, values(record, "epochs"))),
        )
        extent = f"{min(accuracies):.1f} to {max(accuracies):.1f}"
        return [_figure(record), extent, epochs * record["settings"]["trial"]["early_stopping"]]

    labels = {
        "mcml": "**t-MCML**, by the paper's protocol",
        "mcml-unstopped": "no early stopping",
        "mcml-accuracy": "stopped on the k-NN accuracy",
        "mcml-pooled": "the pooled schedule",
        "mcml-pooled-unstopped": "pooled, and no early stopping",
        "cmm": "**t-CMM**, by the paper's protocol",
        "cmm-unstopped": "no early stopping",
        "cmm-accuracy": "stopped on the k-NN accuracy",
    }
    rows = [[label, *row(cell)] for cell, label in labels.items()]
    return markdown(["Method", "Accuracy, %", "Range of the folds", "Epoch chosen, by fold"], rows)


def full_size_costs() -> str:
    def row(data: str, cell: str) -> list[str]:
        if (record := read(f"{data}/P-{cell}")) is None:
            return [NOT_RUN]
        (run,) = record["runs"]
        return [_figure(record), f"{run['cpu_seconds'] / 60:.1f}", f"{run['peak_gib']:.1f}"]

    rows = [
        [f"{name}, t-{objective.upper()}", *row(data, f"{objective}-100")]
        for data, name in (("cifar10", "CIFAR-10"), ("mnist", "MNIST"))
        for objective in ("mcml", "cmm")
    ]
    return markdown(["All the labels", "Test accuracy, %", "Core-minutes", "Peak GiB"], rows)


def main_job() -> str:
    record = read(MAIN_JOB)
    if record is None:
        return NOT_RUN + "\n"
    (run,), stages = record["runs"], record["settings"]["feature_seconds"]
    seconds = (stages["dictionary"], stages["encoding"], run["seconds"])
    minutes = [f"{value / 60:.1f} min" for value in (*seconds, sum(seconds))]
    header = [
        "Test error",
        "Dictionary",
        "Encoding",
        "Fit and k-NN",
        "In all",
        "Peak memory",
        "Hardware",
    ]
    return markdown(
        header, [[f"{_figure(record, True)}%", *minutes, f"{run['peak_gib']} GiB", run["host"]]]
    )


def check_values() -> str:
    cells = [_figure(read(f"cifar10/P-{cell}{CHECK}")) for cell in ("svm", "mcml-100")]
    return markdown(["L2-SVM", "t-MCML"], [cells])


def variants(experiment: str, labels: dict[str, str]) -> str:
    def row(cell: str) -> Sequence[str]:
        if (record := read(f"{experiment}/{cell}")) is None:
            return [NOT_RUN]
        return [
            mean_and_deviation(values(record, "accuracy")),
            f"{np.median(values(record, 'fit_seconds')):.0f}",
        ]

    rows = [[label, *row(cell)] for cell, label in labels.items()]
    return markdown(["Setting", "Validation accuracy, %", "Median fit, s"], rows)


TABLES: dict[str, Callable[[], str]] = {
    **{data: partial(published_table, data) for data in PUBLISHED},
    "stl10-stopping": stopping,
    "schedules": schedules,
    "draws": draws,
    "full-size-costs": full_size_costs,
    "headline": headline,
    "main-job": main_job,
    "check-values": check_values,
    "results-hardware": partial(hardware, *PUBLISHED, "optimisers", "ablations", "two_step"),
    "optimisers": partial(
        variants,
        "optimisers",
        {
            "base": "L-BFGS, 10 iterations, minibatches of 1,500, 5 epochs",
            "batch-third": "minibatches of 500",
            "batch-double": "minibatches of 3,000",
            "iterations-third": "3 iterations",
            "iterations-double": "20 iterations",
            "cg": "conjugate gradients",
        },
    ),
    "speed-ups": partial(
        variants,
        "optimisers",
        {
            "paper": "6,000 rows, the paper's schedule (20 epochs)",
            "pooled": "6,000 rows, the pooled schedule (2 epochs)",
        },
    ),
    "ablations": partial(
        variants,
        "ablations",
        {
            "base": "400 atoms, 50 dimensions, Student-t, learned alpha, beta 0.01",
            "no-contrast-step": "no contrast step",
            "gaussian": "Gaussian kernel",
            "fixed-alpha": "fixed alpha",
            "atoms-quarter": "100 atoms",
            "atoms-double": "800 atoms",
            "dimensions-10": "10 dimensions",
            "dimensions-2": "2 dimensions",
            "dimensions-2-gaussian": "2 dimensions, Gaussian kernel",
            **{f"beta-{beta}": f"beta {beta}" for beta in ("0", "0.001", "0.1")},
        },
    ),
    "transfer": partial(
        variants,
        "two_step",
        {
            "own-dictionary": "CIFAR-10's own dictionary",
            "transferred-dictionary": "STL-10's dictionary",
        },
    ),
}
