"""When a heavy tail beats a Gaussian: alpha against the dimensions, classes, wrong labels and loss.

A cell is a data set. Those that test the rule run only the first and the last alpha. The cell
slides tunes the scale in the slides' own recipe, default tries a faster alpha in `TEmbedding`, and
figure draws the records. --data-dir holds letter.csv, omniglot.npz and USPS, as for
experiments.tables, experiments.unlabelled and experiments.deep_usps.
"""

import json
from dataclasses import asdict
from functools import partial
from itertools import product

from experiments.harness.cache import hash_arrays
from experiments.harness.experiment import Experiment
from experiments.harness.run import Run
from experiments.tails import default, slides
from experiments.tails.figure import leads_figure
from experiments.tails.problems import FOUND_ON, PROBLEMS, Pools
from experiments.tails.tuning import ARMS, GAUSSIAN, HEAVY, Condition, Setting, Size, study

_DIMENSIONS, _SHARES = (2, 16), (0.0, 0.4)
CONDITIONS = [
    Condition(*one)
    for one in product(("linear", "deep"), ("mcml", "log_nca"), _DIMENSIONS, _SHARES)
]
_UNTUNED = {name: (value,) for name, value in Setting()._asdict().items()}
_SIZES = {"full": Size(), "quick": Size(10, 3, 3), "tiny": Size(2, 2, 2, _UNTUNED)}


def _study_cell(run: Run, name: str) -> None:
    pools, size = Pools.of(run, PROBLEMS[name]), _SIZES[run.args.preset]
    arms = ARMS if name in FOUND_ON else (HEAVY, GAUSSIAN)
    settings = {"problem": name, "size": size._asdict(), "rows": hash_arrays(pools.x)}
    runs = [
        run.measured(settings | asdict(one), partial(study, pools, one, arms, size))
        for one in CONDITIONS[: 1 if run.tiny else None]
    ]
    run.record(name, settings, runs)


def _default_cell(run: Run) -> None:
    settings, n_seeds = {"size": run.args.preset}, _SIZES[run.args.preset].fewest_seeds
    runs = []
    for name in [*FOUND_ON][: 1 if run.tiny else None]:
        pools = Pools.of(run, PROBLEMS[name])
        for d, wrong in product(_DIMENSIONS, _SHARES):
            compute = partial(default.rates_of, pools, d, wrong, n_seeds)
            runs.append(run.measured(settings | {"default": [name, d, wrong]}, compute))
    run.record("default", settings, runs)


def _draw(run: Run) -> None:
    paths = {name: run.results / run.name / f"{name}{run.suffix}.json" for name in PROBLEMS}
    studies = {
        name: [one["result"] for one in json.loads(path.read_bytes())["runs"]]
        for name, path in paths.items()
        if path.exists()
    }
    if not studies:
        raise SystemExit("The figure draws the records of the data sets. Run one of those first.")
    run.draw("leads", leads_figure(studies))


def cells(run: Run) -> None:
    for name in filter(run.wants, PROBLEMS):
        _study_cell(run, name)
    if run.wants("slides"):
        settings = {"size": run.args.preset}
        runs = [
            run.measured(settings | {"slides": kernel}, partial(slides.scales_of, run, kernel))
            for kernel in slides.KERNELS
        ]
        run.record("slides", settings, runs)
    if run.wants("default"):
        _default_cell(run)
    if run.wants("figure"):
        _draw(run)


main = Experiment("tails", __doc__, cells)

if __name__ == "__main__":
    main()
