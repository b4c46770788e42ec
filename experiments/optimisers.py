"""Section 2.2.3 of the 2012 paper: do the batch size, the iterations and the solver matter?

Each cell changes one thing in t-MCML on a reduced CIFAR-10 problem, and is scored on validation
images. The last cells measure what the faster schedules and the span variables cost in accuracy.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from experiments.harness.features import features_at_size
from experiments.harness.protocol import paper_settings
from experiments.harness.reduced import REDUCED, reduced_data, validation_cell
from experiments.harness.run import parser, start
from jtemb.run.linear import LinearSettings, pooled, preconditioned

_FEW_ROWS = 500


def main(argv: Sequence[str] | None = None) -> None:
    args = parser(__doc__).parse_args(argv)
    with start("optimisers", args, replace(REDUCED, batch_size=1500, epochs=5)) as run:
        features = features_at_size(run, reduced_data(run))
        base, size = paper_settings(run, "mcml"), run.size

        def changed(**changes: Any) -> LinearSettings:
            return replace(base, schedule=replace(base.schedule, **changes))

        long = changed(max_epochs=4 * size.epochs, batch_size=2 * size.batch_size)
        cells = {
            "base": (base, None),
            "batch-third": (changed(batch_size=size.batch_size // 3), None),
            "batch-double": (changed(batch_size=2 * size.batch_size), None),
            "iterations-third": (changed(n_iterations=max(1, size.iterations // 3)), None),
            "iterations-double": (changed(n_iterations=2 * size.iterations), None),
            "cg": (changed(solver="cg"), None),
            "preconditioned": (preconditioned(long), None),
            "pooled": (pooled(base, features.train.shape, size.pooled_epochs), None),
            "few-rows-span": (long, _FEW_ROWS),
            "few-rows-plain": (replace(long, use_span=False), _FEW_ROWS),
            "paper": (long, None),
        }
        for cell, (settings, n_rows) in cells.items():
            if run.wants(cell):
                validation_cell(run, cell, features, settings, n_rows)


if __name__ == "__main__":
    main()
