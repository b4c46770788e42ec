"""The tables of the study of the tail."""

from collections import Counter
from collections.abc import Iterable
from itertools import product

import numpy as np

from experiments.harness.run import Record
from experiments.harness.verdicts import Gap, gap_of_seeds
from experiments.report.records import Rows, number, results, table
from experiments.tails.figure import LOSSES
from experiments.tails.problems import FOUND_ON, HELD_OUT, PROBLEMS
from experiments.tails.slides import KERNELS
from experiments.tails.tuning import ALPHAS, ARMS, GAUSSIAN, HEAVY, LEARNED

_LABELS = {0.0: "true", 0.4: "40% random"}


def _results(names: Iterable[str], **condition: object) -> list[Record]:
    found = [x for name in names for x in results(f"tails/{name}")]
    return [x for x in found if condition.items() <= x.items()]


def _gap(result: Record, ours: str, theirs: str) -> Gap:
    return gap_of_seeds(*(result["alphas"][arm]["accuracy"] for arm in (ours, theirs)))


def _counts(gaps: Iterable[Gap]) -> list[int]:
    verdicts = Counter(gap.verdict for gap in gaps)
    return [verdicts[x] for x in ("better", "unresolved", "worse")]


def _mean(values: Iterable[list[float]]) -> str:
    return number(np.array([np.mean(one) for one in values]))


@table
def tails() -> Rows:
    alphas = [f"{alpha:,}" for alpha in ALPHAS]
    yield ["d", "Labels", "Loss", "Map", "Input", *alphas, "Learned", "Its alpha"]
    for d, wrong, loss, map_ in product((2, 16), _LABELS, LOSSES, ("linear", "deep")):
        found = _results(FOUND_ON, d=d, wrong=wrong, loss=loss, map=map_)
        control = _mean(x["control"] for x in found)
        arms = [_mean(x["alphas"][arm]["accuracy"] for x in found) for arm in ARMS]
        learned = np.median([np.median(x["alphas"][LEARNED]["alpha"]) for x in found])
        yield [d, _LABELS[wrong], LOSSES[loss], map_, control, *arms, f"{learned:.2g}"]


@table
def tails_learned() -> Rows:
    def best_fixed(result: Record) -> str:
        return max(map(str, ALPHAS), key=lambda arm: result["alphas"][arm]["validation"])

    rivals = {
        "the fixed alpha that is best on validation rows": best_fixed,
        "alpha = 1": lambda _: HEAVY,
        "alpha = 15": lambda _: "15",
        "the Gaussian": lambda _: GAUSSIAN,
    }
    yield ["A learned alpha, against", "Labels", "Mean lead", "Ahead", "Within noise", "Behind"]
    for (title, rival), wrong in product(rivals.items(), _LABELS):
        gaps = [_gap(x, LEARNED, rival(x)) for x in _results(FOUND_ON, wrong=wrong)]
        lead = f"{np.mean([gap.lead for gap in gaps]):+.1f}"
        yield ["" if wrong else title, _LABELS[wrong], lead, *_counts(gaps)]


def _by_the_rule(result: Record) -> Gap:
    """The lead of the kernel that the rule favours."""
    tail_helps = result["d"] == 2 or (result["loss"] == "mcml" and result["wrong"])
    return _gap(result, HEAVY, GAUSSIAN) if tail_helps else _gap(result, GAUSSIAN, HEAVY)


@table
def tails_rule() -> Rows:
    groups = {"The four that it was found on": [*FOUND_ON]}
    groups |= {PROBLEMS[name].title: [name] for name in HELD_OUT}
    yield ["Conditions in which the rule is", "Right", "Within noise", "Wrong", "Known to a point"]
    for title, names in groups.items():
        gaps = [_by_the_rule(x) for x in _results(names)]
        n_narrow = sum(x.reach <= 1 for x in gaps)
        yield [title, *_counts(gaps), f"{n_narrow} of {len(gaps)}"]


@table
def tails_slides() -> Rows:
    found = {x["kernel"]: x for x in _results(["slides"])}
    yield ["Error, %", *KERNELS.values(), "Gap"]
    for key, title in {"as_written": "Test, at scale 1", "tuned": "Test, at the best"}.items():
        heavy, gaussian = (found[kernel][key] for kernel in KERNELS)
        gap = gap_of_seeds(gaussian, heavy)
        yield [title, _mean([heavy]), _mean([gaussian]), gap.with_interval()]
    for scale in found["t"]["validation"]:
        errors = (number(found[kernel]["validation"][scale]) for kernel in KERNELS)
        yield [f"Validation, at scale {float(scale):g}", *errors]


@table
def tails_default() -> Rows:
    yield ["d", "Labels", "`TEmbedding`, %", "With the study's rate", "Gap"]
    for d, wrong in product((2, 16), _LABELS):
        found = _results(["default"], d=d, wrong=wrong)
        usual, faster = (np.mean([x[key] for x in found], axis=0) for key in ("usual", "faster"))
        gap = gap_of_seeds(faster, usual)
        yield [d, _LABELS[wrong], number(usual), number(faster), gap.with_interval()]
