"""Run every experiment of the 2012 paper. A killed run goes on from its last finished cell."""

import sys
from collections.abc import Sequence
from dataclasses import replace

from experiments import ablations, cifar10, mnist, optimisers, stl10, two_step
from experiments.harness.experiment import TSNE, launch

EXPERIMENTS = [module.main for module in (mnist, cifar10, stl10, optimisers, two_step, ablations)]


def main(argv: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if argv is None else argv
    args = replace(mnist.main, doc=__doc__).parse(arguments)
    # Each is handed --tsne, which only those with such a figure have any use for.
    experiments = [replace(one, options=one.options | TSNE) for one in EXPERIMENTS]
    jobs = [(experiment, experiment.parse(arguments)) for experiment in experiments]
    if args.preset == "full":
        small = replace(stl10.main, options=stl10.main.options | TSNE)
        jobs.append((small, small.parse([*arguments, f"--side={stl10.SMALL_SIDE}"])))
    launch(args, jobs)


if __name__ == "__main__":
    main()
