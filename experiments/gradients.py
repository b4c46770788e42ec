"""`jtemb.check_gradients` for every map, objective, kernel and normalisation.

Cells are named MAP-OBJECTIVE-KERNEL-NORMALISATION, such as linear-cmm-t-row, or for the other maps
and losses, conv, table, centres and margin. The exit status is 1 if one fails.
"""

from itertools import product
from typing import Any

import numpy as np

from experiments.harness import hosts
from experiments.harness.experiment import Experiment
from experiments.harness.provenance import timed
from experiments.harness.run import Run
from experiments.slides.margin import Margin, targets_of
from jtemb import check_gradients, core
from jtemb.objectives import NORMALIZATIONS, OBJECTIVES


def cases() -> dict[str, dict[str, Any]]:
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=520)  # enough for several tiles
    x = rng.normal(size=(len(y), 4)) + rng.normal(size=(3, 4))[y]
    maps = {"linear": core.linear(2), "deep": core.mlp((3,), 2, activation="logistic")}
    few = {"map": maps["deep"], "x": x[:24], "y": y[:24]}
    grid = {
        "-".join(names): {"map": maps[names[0]], "x": x, "y": y, "objective": OBJECTIVES[names[1]]}
        | {"kernel": names[2], "normalization": names[3]}
        for names in product(maps, OBJECTIVES, ("t", "gaussian"), NORMALIZATIONS)
    }
    return grid | {
        "conv": few | {"map": core.conv(2, widths=(3,)), "x": rng.random((24, 6, 6, 1))},
        "table": few | {"map": core.table(2, hidden=4), "objective": core.log_nca},
        "centres": few | {"objective": core.CentreLoss()},
        "margin": few | {"objective": Margin(0.5), "y": targets_of(x[:24], y[:24])},
    }


def cells(run: Run) -> None:
    hosts.require_one("A check of gradients")
    failed = []
    for name, case in ((x, case) for x, case in cases().items() if run.wants(x)):
        record = timed(lambda case=case: check_gradients(**case))  # type: ignore[misc]
        check = record["result"]
        run.record(
            name, {}, [record | {"result": {"passed": check.passed, "errors": check.errors}}]
        )
        run.draw(name, check.figure)
        failed += [f"{name}: {check}"] * (not check.passed)
    if failed:
        raise SystemExit("\n".join(failed))


main = Experiment("gradients", __doc__, cells)

if __name__ == "__main__":
    main()
