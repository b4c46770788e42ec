"""The tables of large data."""

from experiments.report.records import Rows, number, results, table


@table
def folders() -> Rows:
    yield ["Photographs", "Settings", "Features", "Seconds", "Peak memory, GiB", "Model", "Cache"]
    for cell, settings in {"folder": "the defaults", "folder-cheap": "cheap features"}.items():
        for x in results(f"scaling/{cell}"):
            sizes = (number(x[key], 2) for key in ("gib", "file_gib", "cache_gib"))
            counts = [number(x[key], 0) for key in ("features", "seconds")]
            yield [number(x["images"], 0), settings, *counts, *sizes]


@table
def long_table() -> Rows:
    yield ["Rows", "Method", "Seconds", "Peak memory, GiB", "Accuracy, %", "Log loss"]
    for x in results("scaling/table"):
        figures = [number(x[key], 2) for key in ("gib", "accuracy")]
        method = {"catboost": "CatBoost"}.get(x["method"], x["method"])
        yield [number(x["rows"], 0), method, x["seconds"], *figures, number(x["log_loss"], 3)]


@table
def queries() -> Rows:
    titles = {
        "points": "`kneighbors` of a point",
        "faiss": "faiss, on the same points",
        "predict": "`predict` of a table's row",
        "search": "`search` of a table's row",
    }
    yield ["Stored items", "Query", "First, ms", "Alone, ms", "Each of 1,000, ms", "Recall, %"]
    for x in results("scaling/queries"):
        for key, title in titles.items():
            own, n = x[key], number(x["rows"], 0) if key == "points" else ""
            times = [number(own["first"], 0), number(own["alone"], 2), number(own["each"], 3)]
            yield [n, title, *times, own.get("recall", "")]


@table
def loading() -> Rows:
    yield ["Stored items", "File, GiB", "`load`, s", "Memory that it takes, GiB"]
    for x in results("scaling/queries"):
        yield [number(x["rows"], 0), x["file_gib"], x["load_seconds"], x["load_gib"]]


@table
def coarse() -> Rows:
    yield ["9,000 rows of two categories", "Processor seconds"]
    for x in results("scaling/coarse"):
        title = {"linear": "`--map linear`", "deep": "The table's networks"}[x["map"]]
        yield [title, x["processor_seconds"]]
