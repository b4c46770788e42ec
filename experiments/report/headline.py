"""The README's one table: a few results from the other pages, each beside its paper or peer."""

import numpy as np

from experiments.report.records import Rows, mean, number, table, values
from experiments.tables import ABLATED, UNSEEN


@table
def headline() -> Rows:
    def of_tables(method: str) -> str:
        names = [name for name in UNSEEN if name in ABLATED]
        return number(np.array([values(f"tables/{method}-{name}").mean() for name in names]))

    def with_alpha(name: str, decimals: int) -> str:
        return f"{mean(name, decimals=decimals)} (alpha {mean(name, 'alpha', 0)})"

    drawn, first = "unlabelled/map-mnist", "unlabelled/first-labels"
    yield ["Accuracy on held-out items, %", "jtemb", "Beside"]
    for title, page, ours, beside in (
        (
            "CIFAR-10, the 2012 method (t-MCML), by the paper's schedule",
            "results-2012",
            with_alpha("cifar10/D-mcml-100,neighbors=15,schedule=paper", 1),
            "the paper: 80.1",
        ),
        (
            "The same, by our pooled schedule",
            "results-2012",
            with_alpha("cifar10/D-mcml-100", 1),
            "",
        ),
        (
            "MNIST, the 2012 method, by the paper's schedule",
            "results-2012",
            with_alpha("mnist/P-mcml-100,neighbors=10,schedule=paper", 2),
            "the paper: 99.56",
        ),
        ("The same, by our pooled schedule", "results-2012", with_alpha("mnist/P-mcml-100", 2), ""),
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
        (
            "Six tables that were not tuned on",
            "tables",
            of_tables("jtemb"),
            f"CatBoost: {of_tables('catboost')}",
        ),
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
