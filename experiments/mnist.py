"""Tables 5 and 6 and Figure 2 of the 2012 paper: MNIST.

Cells are named DICTIONARY-OBJECTIVE-SHARE, such as P-mcml-100 or RP-cmm-1, and P-svm.
"""

from collections.abc import Sequence

from experiments.harness.cells import dictionaries, label_share_table
from experiments.harness.run import parser, start


def main(argv: Sequence[str] | None = None) -> None:
    with start("mnist", parser(__doc__).parse_args(argv)) as run:
        features_of = dictionaries(run, run.dataset("mnist"))
        label_share_table(
            run, features_of, ("P", "RP"), early_stopping_on_subsets=True, pictured="P-cmm-1"
        )


if __name__ == "__main__":
    main()
