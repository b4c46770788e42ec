"""Time each stage beside its baseline. Peers are used if they are installed (`jtemb[peers]`).

Cells: first-call, predict, pairs, stopping, nca-mnist, nca-usps, deep-usps, best-preset, epochs,
objective, pipeline, encoding, dictionary, minibatch-mcml, minibatch-cmm, knn and page, which needs
chromium. On a CPU, the full-size pipeline takes hours and runs only when it is named.
"""

from collections.abc import Sequence

import jax

from experiments.benchmarks.cells import run_cells
from experiments.harness.run import parser, start


def main(argv: Sequence[str] | None = None) -> None:
    with start("benchmarks", parser(__doc__).parse_args(argv)) as run:
        run_cells(run)


if __name__ == "__main__":
    jax.config.update("jax_enable_compilation_cache", False)
    main()
