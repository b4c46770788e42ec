"""The tables of time and memory."""

from experiments.benchmarks.stages import ROUNDED
from experiments.report.records import Rows, mean, number, read, table, values
from experiments.tables import TUNED_ON, UNSEEN

# Each stage's title, and its peer's key and name.
_STAGES = {
    "resnet18": ("ResNet-18, 96 images of 224x224", "torch", "PyTorch"),
    "dinov2": ("DINOv2-small, 32 such images", "torch", "PyTorch"),
    "conv-gradient": ("The convolutional map's gradient, 256 images", "torch", "PyTorch"),
    "knn": ("Exact 25-NN, 10,000 in 50,000 x 50", "faiss", "faiss"),
    "dictionary": ("3 rounds of OMP-1, 40,000 patches, 4,000 atoms", "kmeans", "KMeans"),
    "encoding": ("Encoding 256 CIFAR-10 images, 4,000 atoms", "", ""),
    "encoding-grey": ("Encoding 256 MNIST images, 4,000 atoms", "", ""),
}


@table
def stages() -> Rows:
    yield ["Work", "Seconds", "Product rate, %", "Peer", "Its seconds", "Times faster"]
    for cell, (title, key, peer) in _STAGES.items():
        ours, theirs = (values(f"benchmarks/{cell}", f"seconds.{x}") for x in ("jtemb", key))
        rate = number(100 * values(f"benchmarks/{cell}", "share_of_rate"), 0)
        beside = [peer, number(theirs, 2), number(theirs / ours, 2)] if key else []
        yield [title, number(ours, 2), rate, *beside]


@table
def commands() -> Rows:
    yield ["Seconds", "`fit`, empty cache", "Its programs", "`fit` again", "`predict`", "Imports"]
    for kind, title in {"images": "600 images of 32x32", "table": "A table of 690 rows"}.items():
        keys = {"cold": 1, "programs": 0, "cached": 1, "predict": 1, "imports": 1}
        yield [title, *(mean(f"benchmarks/command-{kind}", *key) for key in keys.items())]


@table
def fits() -> Rows:
    yield ["Fit", "Seconds", "Of those, compiling", "5-NN, %", "Peer", "Its seconds", "Its 5-NN, %"]
    for cell, title, peer in (
        ("nca-mnist", "NCA, 10,000 MNIST rows to 30-D", "scikit-learn"),
        ("deep-usps", "A 256-128-128 network, USPS to 2-D", "supervised UMAP"),
    ):
        keys = "jtemb.seconds jtemb.compiling jtemb.accuracy peer.seconds peer.accuracy"
        figures = [mean(f"benchmarks/{cell}", key) for key in keys.split()]
        yield [title, *figures[:3], peer, *figures[3:]]
    for key, title in {"first": "Iris to 2-D", "half": "then half of its rows"}.items():
        yield [title, *(mean("benchmarks/first-call", x, 2) for x in (key, f"{key}_compiling"))]


@table
def bfloat16() -> Rows:
    yield ["Preset, made small", "Images to fit", "To score", "float32, %", "bfloat16, %"]
    for name in ROUNDED:
        keys = {"trained": 0, "scored": 0, "highest": 1, "bfloat16": 1}
        yield [name, *(mean(f"benchmarks/bfloat16-{name}", *key) for key in keys.items())]


@table
def epochs() -> Rows:
    yield ["Rows", "Seconds", "Working memory, GiB"]
    for run in read("benchmarks/epochs")["runs"][0]["result"]["epochs"]:
        yield [f"{run['rows']:,}", run["seconds"], run["working_gib"]]


@table
def objective() -> Rows:
    yield ["50,000 x 50", "Seconds", "XLA's buffers, GiB", "Whole process, GiB"]
    keys = ("seconds", "buffers_gib", "process_gib")
    yield ["t-MCML", *(values("benchmarks/objective", f"mcml.{key}")[0] for key in keys)]


@table
def page_speed() -> Rows:
    yield [
        "Images",
        "MB",
        "Writing, s",
        "Opening, s",
        "A frame, ms",
        "With pictures, ms",
        "A filter, s",
    ]
    keys = "megabytes write_seconds open_seconds pan_ms zoomed_pan_ms filter_seconds"
    for size in ("few", "all"):
        figures = (mean("benchmarks/page", f"{size}.{key}") for key in keys.split())
        yield [mean("benchmarks/page", f"{size}.items", 0), *figures]


@table
def tables_time() -> Rows:
    seconds = {name: values(f"tables/time-{name}", "fit_seconds") for name in (*TUNED_ON, *UNSEEN)}
    order = sorted(seconds, key=lambda name: seconds[name][0] / seconds[name][1])
    shown = {"lowest": order[0], "median": order[len(order) // 2], "highest": order[-1]}
    yield ["Table", "jtemb, s", "CatBoost, s", "Ratio"]
    for what, name in (shown | {"largest table": "letter"}).items():
        ours, theirs = seconds[name]
        yield [f"{name}, the {what}", *map(number, (ours, theirs, ours / theirs))]


@table
def compiled() -> Rows:
    """The record is written by `make gpu-check ARGS=--publish`."""
    record, cards = read("compiled"), ("T4", "H100", "8xH100")
    titles = (f"{card}: {what}" for card in cards for what in ("programs", "GiB"))
    yield [f"Job, with jaxlib {record.get('jaxlib')}", *titles, "largest exchange, MiB"]
    for job, found in record.get("jobs", {}).items():
        each = [(found[x]["programs"], number(found[x]["needed_bytes"] / 2**30)) for x in cards]
        exchanged = number(found["8xH100"]["exchanged_bytes"] / 2**20, 0)
        yield [job, *(figure for pair in each for figure in pair), exchanged]
