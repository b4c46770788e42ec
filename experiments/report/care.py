"""The tables of near-duplicates, and of private models."""

from experiments.duplicates import IMAGES
from experiments.duplicates import TABLES as WITH_COPIES
from experiments.harness.small_sets import SETS
from experiments.privacy import LARGE_SETS, TABLES
from experiments.report.records import Rows, mean, number, table, values


@table
def duplicates() -> Rows:
    yield ["Items", "Folds: recall, %", "precision", "Audit: recall", "precision"]
    cells = {f"images-{x}": title for x, title in IMAGES.items()}
    for cell, title in (cells | {f"table-{x}": x for x in WITH_COPIES}).items():
        keys = (f"{job}.{score}" for job in ("folds", "audit") for score in ("recall", "precision"))
        yield [title, *(mean(f"duplicates/{cell}", key) for key in keys)]


@table
def privacy() -> Rows:
    yield ["Data", "Items", "Left out", "Tested", "Usual, %", "Private", "Cost"]
    cells = {f"images-{x}": title for x, title in (SETS | LARGE_SETS).items()}
    for cell, title in ({f"table-{x}": x for x in TABLES} | cells).items():
        counts = (mean(f"privacy/{cell}", key, 0) for key in ("items", "left_out", "tested"))
        usual, private = (values(f"privacy/{cell}", key) for key in ("usual", "private"))
        yield [title, *counts, *map(number, (usual, private, usual - private))]
