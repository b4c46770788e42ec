"""Run every experiment of the 2012 paper, then rewrite the tables in the docs.

Finished cells come from the cache, so a killed run can simply be started again.
"""

import sys
from collections.abc import Sequence

from experiments import ablations, cifar10, mnist, optimisers, stl10, two_step
from experiments.harness.run import parser
from experiments.report import update_docs

MODULES = (mnist, cifar10, stl10, optimisers, two_step, ablations)


def main(argv: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if argv is None else argv
    args = parser(__doc__).parse_args(arguments)
    for module in MODULES:
        module.main(arguments)
    if args.preset == "full" and args.output is None:
        update_docs()


if __name__ == "__main__":
    main()
