"""Tables 5 and 6 and Figure 2 of the 2012 paper: MNIST.

Cells are named DICTIONARY-OBJECTIVE-SHARE, such as P-mcml-100 or RP-cmm-1, and P-svm.
"""

from experiments.harness.experiment import SIZE_FLAGS, TSNE, Experiment
from experiments.harness.run import Run
from experiments.harness.tables import dictionaries, label_share_table

# A fifth of the rows holds about 60 errors, too few to tell the SVM's penalties apart.
_SVM_FOLDS = 3


def cells(run: Run) -> None:
    features_of = dictionaries(run, lambda: run.dataset("mnist"))
    label_share_table(
        run,
        features_of,
        ("P", "RP"),
        early_stopping_on_subsets=True,
        pictured="P-cmm-1",
        svm_folds=_SVM_FOLDS,
    )


main = Experiment("mnist", __doc__, cells, SIZE_FLAGS, TSNE)

if __name__ == "__main__":
    main()
