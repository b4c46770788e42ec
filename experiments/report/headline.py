"""The README's one table: a few results from the other pages, each beside its paper or peer."""

import numpy as np

from experiments.report.records import Rows, mean, number, table, values
from experiments.tables import ABLATED


@table
def headline() -> Rows:
    def of_tables(method: str) -> str:
        return number(np.array([values(f"tables/{method}-{name}").mean() for name in ABLATED]))

    drawn, first = "unlabelled/map-mnist", "unlabelled/first-labels"
    yield ["Accuracy on held-out items, %", "jtemb", "Beside"]
    for title, page, ours, beside in (
        (
            "CIFAR-10, the 2012 method (t-MCML)",
            "results-2012",
            mean("cifar10/P-mcml-100"),
            "the paper: 78.7",
        ),
        (
            "MNIST, the same",
            "results-2012",
            mean("mnist/P-mcml-100", decimals=2),
            "the paper: 99.56",
        ),
        (
            "MNIST in 2-D, the 2010 method (dt-MCML)",
            "results-2010",
            mean("deep_mnist/dt-mcml-2d"),
            f"the slides: 97.9; supervised UMAP: {mean('deep_mnist/umap-2d')}",
        ),
        (
            'CIFAR-10, preset "best-mirror"',
            "results-beyond",
            mean("beyond/cifar10-mirror"),
            "the paper's best: 80.1",
        ),
        ('CIFAR-10, preset "conv"', "conv", mean("conv/cifar10"), "airbench: 94"),
        (
            "2,000 CIFAR-10 images, on ResNet-18",
            "pretrained",
            *(
                text + mean("pretrained/accuracy-resnet18-cifar10", x)
                for text, x in (("", "jtemb"), ("logistic regression: ", "regression"))
            ),
        ),
        (
            "98 models of car, on DINOv2",
            "pretrained",
            mean("cars/known", "jtemb"),
            f"LDA: {mean('cars/known', 'lda')}; "
            f"logistic regression: {mean('cars/known', 'regression')}",
        ),
        (
            "Search among 98 unseen models, recall@1",
            "pretrained",
            mean("cars/unseen", "search.recall_at_1"),
            f"the frozen features: {mean('cars/unseen', 'frozen.recall_at_1')}",
        ),
        ("Twelve tables", "tables", of_tables("jtemb"), f"CatBoost: {of_tables('catboost')}"),
        (
            "MNIST in 2-D, with no labels",
            "no-labels",
            mean(drawn, "jtemb.accuracy"),
            f"UMAP: {mean(drawn, 'umap.accuracy')}; t-SNE: {mean(drawn, 'openTSNE.accuracy')}",
        ),
        (
            "CIFAR-10 on DINOv2, 30 suggested labels",
            "no-labels",
            mean(first, "suggested"),
            f"logistic regression, 100 labels: {mean(first, 'regression')}",
        ),
    ):
        yield [f"[{title}](docs/{page}.md)", ours, beside]
