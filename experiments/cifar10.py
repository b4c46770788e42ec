"""Tables 1 and 2 and Figure 1 of the 2012 paper: CIFAR-10.

Cells are named DICTIONARY-OBJECTIVE-SHARE, such as P-mcml-100 or D-cmm-1, and P-svm.
Dictionary D also needs STL-10, whose images it sees at CIFAR-10's size.
"""

from collections.abc import Sequence

from experiments.harness.run import parser, start
from experiments.harness.tables import dictionaries, label_share_table


def main(argv: Sequence[str] | None = None) -> None:
    with start("cifar10", parser(__doc__).parse_args(argv)) as run:
        features_of = dictionaries(run, run.dataset("cifar10"), lambda: run.dataset("stl10", 32))
        label_share_table(
            run,
            features_of,
            ("P", "RP", "D"),
            early_stopping_on_subsets=False,
            pictured="P-mcml-100",
        )


if __name__ == "__main__":
    main()
