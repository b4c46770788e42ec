"""Run every experiment of the 2012 paper. A killed run goes on from its last finished cell."""

import sys
from collections.abc import Sequence
from dataclasses import replace

from experiments import ablations, cifar10, mnist, optimisers, stl10, two_step
from experiments.harness.experiment import launch

EXPERIMENTS = [module.main for module in (mnist, cifar10, stl10, optimisers, two_step, ablations)]


def main(argv: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if argv is None else argv
    args = replace(mnist.main, doc=__doc__).parse(arguments)
    jobs = [(experiment, experiment.parse(arguments)) for experiment in EXPERIMENTS]
    if args.preset == "full":
        jobs.append((stl10.main, stl10.main.parse([*arguments, f"--side={stl10.SMALL_SIDE}"])))
    launch(args, jobs)


if __name__ == "__main__":
    main()
