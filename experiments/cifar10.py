"""Tables 1 and 2 and Figure 1 of the 2012 paper: CIFAR-10.

Cells are named DICTIONARY-OBJECTIVE-SHARE, such as P-mcml-100 or D-cmm-1, and P-svm.
Dictionary D also needs STL-10, whose images it sees at CIFAR-10's size.
"""

from experiments.harness.experiment import SIZE_FLAGS, TSNE, Experiment
from experiments.harness.run import Run
from experiments.harness.tables import dictionaries, label_share_table


def cells(run: Run) -> None:
    features_of = dictionaries(
        run, lambda: run.dataset("cifar10"), lambda: run.dataset("stl10", 32)
    )
    label_share_table(
        run,
        features_of,
        ("P", "RP", "D"),
        early_stopping_on_subsets=False,
        pictured="P-mcml-100",
    )


main = Experiment("cifar10", __doc__, cells, SIZE_FLAGS, TSNE)

if __name__ == "__main__":
    main()
