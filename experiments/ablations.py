"""The choices that the 2012 paper leaves open, changed one at a time.

Each cell is t-MCML on the pooled schedule, on a reduced CIFAR-10 problem, scored on validation
images.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from experiments.harness.features import features_at_size
from experiments.harness.protocol import paper_settings
from experiments.harness.reduced import REDUCED, reduced_data, validation_cell
from experiments.harness.run import parser, start
from jtemb.run.linear import pooled


def main(argv: Sequence[str] | None = None) -> None:
    with start("ablations", parser(__doc__).parse_args(argv), REDUCED) as run:
        data, base, atoms = reduced_data(run), paper_settings(run, "mcml"), run.size.atoms
        gaussian = replace(base.loss, kernel="gaussian")
        cells: dict[str, dict[str, Any]] = {
            "base": {},
            "no-contrast-step": {"contrast_step": False},
            "gaussian": {"loss": gaussian},
            "fixed-alpha": {"loss": replace(base.loss, learn_alpha=False)},
            "atoms-quarter": {"atoms": atoms // 4},
            "atoms-double": {"atoms": 2 * atoms},
            "dimensions-2": {"n_components": 2},
            "dimensions-2-gaussian": {"n_components": 2, "loss": gaussian},
            "dimensions-10": {"n_components": 10},
            **{f"beta-{beta:g}": {"beta": beta} for beta in (0, 0.001, 0.1)},
        }
        for cell, changes in cells.items():
            if not run.wants(cell):
                continue
            sized = replace(run, size=replace(run.size, atoms=changes.pop("atoms", atoms)))
            features = features_at_size(
                sized, data, contrast_step=changes.pop("contrast_step", True)
            )
            settings = pooled(
                replace(base, **changes), features.train.shape, run.size.pooled_epochs
            )
            validation_cell(run, cell, features, settings)


if __name__ == "__main__":
    main()
