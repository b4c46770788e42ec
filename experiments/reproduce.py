"""Run every experiment of the 2012 paper, then rewrite the tables in the docs.

Finished cells come from the cache, so a killed run can simply be started again.
"""

import sys
from collections.abc import Sequence

from experiments import ablations, cifar10, mnist, optimisers, stl10, two_step
from experiments.harness.run import NoSuchCell, parser
from experiments.report import update_docs

MODULES = (mnist, cifar10, stl10, optimisers, two_step, ablations)


def main(argv: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if argv is None else argv
    args = parser(__doc__).parse_args(arguments)
    jobs = [(module, arguments) for module in MODULES]
    if args.preset == "full":
        jobs.append((stl10, [*arguments, "--side", str(stl10.SMALL_SIDE)]))
    unmatched = set(args.only)
    for module, flags in jobs:
        try:
            module.main(flags)
            unmatched.clear()
        except NoSuchCell as error:
            unmatched &= error.patterns
    if unmatched:
        raise NoSuchCell("reproduce", unmatched)
    if args.preset == "full" and args.output is None:
        update_docs()


if __name__ == "__main__":
    main()
