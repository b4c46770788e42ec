"""Tables 1 and 2 and Figure 1 of the 2012 paper: CIFAR-10.

Cells are named DICTIONARY-OBJECTIVE-SHARE, such as P-mcml-100 or D-cmm-1, and P-svm.
Dictionary D also needs STL-10.
"""

from collections.abc import Sequence

from experiments.harness.cells import dictionaries, label_share_table
from experiments.harness.run import parser, start
from experiments.stl10 import load_stl10


def main(argv: Sequence[str] | None = None) -> None:
    with start("cifar10", parser(__doc__).parse_args(argv)) as run:
        features_of = dictionaries(run, run.dataset("cifar10"), lambda: load_stl10(run))
        label_share_table(
            run,
            features_of,
            ("P", "RP", "D"),
            early_stopping_on_subsets=False,
            pictured="P-mcml-100",
        )


if __name__ == "__main__":
    main()
