"""The time and memory of `jtemb.fit` at two sizes, and of queries. Each run has its own process.

folder and folder-cheap crop the cars of experiments.cars. table is made up, and its peer is in
`jtemb[peers]`. queries asks that table's models, and coarse fits both maps to two categories.
"""

from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path

from experiments.benchmarks.isolation import in_fresh_process
from experiments.harness.experiment import Experiment
from experiments.harness.run import Record, Run
from experiments.scaling import folders, rows

_SIZES: dict[str, dict[str, tuple[int, ...]]] = {
    "full": {"folder": (2000, 20_000), "folder-cheap": (100_000,), "table": (100_000, 1_000_000)},
    "quick": {"folder": (1000, 2000), "folder-cheap": (10_000,), "table": (10_000, 100_000)},
    "tiny": {"folder": (60,), "folder-cheap": (60,), "table": (200,)},
}


def _model_file(run: Run, n_rows: int) -> Path:
    return run.cache.path("models", {"rows": n_rows}, ".jtemb")


def _measured(run: Run, work: Callable[..., Record], *arguments: object) -> Record:
    settings = {"work": work.__name__, "arguments": repr(arguments)}
    return run.measured(settings, partial(in_fresh_process, work, *arguments))


def _tables(run: Run, methods: Iterable[str]) -> list[Record]:
    cases = product(_SIZES[run.args.preset]["table"], methods)
    return [_measured(run, rows.fit_table, n, x, _model_file(run, n)) for n, x in cases]


def cells(run: Run) -> None:
    sizes, settings = _SIZES[run.args.preset], {"size": run.args.preset}
    for cell, flags in {"folder": {}, "folder-cheap": folders.CHEAP}.items():
        if run.wants(cell):
            made = [folders.crops(run, count) for count in sizes[cell]]
            run.record(cell, settings, [_measured(run, folders.fit_folder, x, flags) for x in made])
    if run.wants("table"):
        methods = ["jtemb", "catboost"] if find_spec("catboost") else ["jtemb"]
        run.record("table", settings, _tables(run, methods))
    if run.wants("queries"):
        _tables(run, ["jtemb"])
        runs = [_measured(run, rows.queries, n, _model_file(run, n)) for n in sizes["table"]]
        run.record("queries", settings, runs)
    if run.wants("coarse"):
        amount = [60] if run.tiny else []
        runs = [_measured(run, rows.coarse_table, x, *amount) for x in ("linear", "deep")]
        run.record("coarse", settings, runs)


main = Experiment("scaling", __doc__, cells)

if __name__ == "__main__":
    main()
