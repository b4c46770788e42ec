"""One condition of the study: every alpha is tuned alike, and then scored on fresh draws."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from experiments.harness.cells import percent
from experiments.harness.run import Record
from experiments.harness.verdicts import gap_of_seeds
from experiments.tails.problems import Draw, Pools
from jtemb import core
from jtemb.classify import knn_accuracies
from jtemb.objectives import OBJECTIVES

ALPHAS = (1, 4, 15, 10_000)
HEAVY, GAUSSIAN, LEARNED = str(ALPHAS[0]), str(ALPHAS[-1]), "learned"
ARMS = (*map(str, ALPHAS), LEARNED)
KS = (1, 5, 15, 45)
HIDDEN, _BATCH, _TOGETHER = (64, 64), 125, 4
# Whatever the map's rate, the logarithm of a learned alpha can travel about 10 in a fit.
ALPHA_RATE = 0.05
_POINT = 1.0


class Setting(NamedTuple):
    scale: float = 1
    beta: float = 1e-3
    rate: float = 0.01


GRID = {
    "scale": (0.1, 0.3, 1, 3, 10, 30),
    "beta": (0, 1e-4, 1e-3, 0.01, 0.1, 1),
    "rate": (3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1),
}


class Size(NamedTuple):
    """Seeds are added until the gap between the first and the last alpha is known to a point."""

    epochs: int = 30
    fewest_seeds: int = 5
    most_seeds: int = 12
    grid: Mapping[str, Sequence[float]] = GRID


@dataclass(frozen=True)
class Condition:
    map: str
    loss: str
    d: int
    wrong: float


@core.pytree
class Scaled(core.Loss):
    """`pairs` on points that are `scale` times as large. Alpha is learned if it has a `speed`."""

    pairs: core.PairLoss
    scale: float = 1.0
    speed: float = 0.0

    def init(self, key: Array, n_classes: int | None, d: int) -> Array:
        return jnp.zeros(())

    def with_alpha(self, params: core.Params) -> core.Params:
        log_alpha = lax.stop_gradient(params.log_alpha) + self.speed * params.head
        return params._replace(log_alpha=log_alpha)

    def __call__(self, batch: core.Batch, params: core.Params, key: Array | None = None) -> Array:
        return self.pairs(batch._replace(z=self.scale * batch.z), self.with_alpha(params))


class Fit(NamedTuple):
    weights: object
    alpha: Array


@partial(jax.jit, static_argnames="epochs")
def _fit(
    seed: int,
    map_: core.Map,
    pairs: core.PairLoss,
    x: np.ndarray,
    y: np.ndarray,
    setting: Setting,
    alpha: float,
    alpha_rate: float,
    epochs: int,
) -> Fit:
    """The numbers are leaves, so one program serves every alpha and setting."""
    loss = Scaled(pairs, setting.scale, alpha_rate / setting.rate)
    sampler = core.shuffle(len(x), _BATCH, together=_TOGETHER)
    fitted = core.fit(
        jax.random.key(seed),
        map_,
        x,
        y,
        objective=loss,
        alpha=alpha,
        beta=setting.beta,
        solver=core.adam(setting.rate, n_steps=epochs * sampler.n_batches),
        sampler=sampler,
        n_epochs=epochs,
    )
    last = loss.with_alpha(core.Params(None, jnp.log(fitted.alpha), fitted.head))
    return Fit(fitted.params, last.alpha)


def accuracies(
    draw: Draw, points: Array | np.ndarray, held: Array | np.ndarray
) -> dict[int, float]:
    """For each k. A fit that has diverged gets nothing right."""
    if not (np.isfinite(points).all() and np.isfinite(held).all()):
        return dict.fromkeys(KS, 0.0)
    return knn_accuracies(np.asarray(held), draw.held_y, np.asarray(points), draw.y, KS)


def _best_k(by_k: Mapping[int, float]) -> int:
    return max(by_k, key=by_k.__getitem__)


def climb(score: Callable[[Setting], float], grid: Mapping[str, Sequence[float]]) -> Setting:
    """Move one number one step along its grid, for as long as any such move gains."""
    best, has_moved = Setting(), True
    while has_moved:
        has_moved = False
        for name, values in grid.items():
            place = values.index(getattr(best, name))
            near = [best._replace(**{name: x}) for x in values[max(place - 1, 0) : place + 2]]
            if score(better := max(near, key=score)) > score(best):
                best, has_moved = better, True
    return best


def study(pools: Pools, condition: Condition, names: Sequence[str], size: Size) -> Record:
    d, wrong, pairs = condition.d, condition.wrong, core.PairLoss(OBJECTIVES[condition.loss])
    map_ = core.linear(d) if condition.map == "linear" else core.mlp(HIDDEN, d)
    arms = {str(alpha): (alpha, 0) for alpha in ALPHAS} | {LEARNED: (d - 1, ALPHA_RATE)}
    validation = pools.draw("validation", 0, wrong)

    def fit(arm: str, setting: Setting, draw: Draw, seed: int) -> tuple[dict[int, float], float]:
        """The accuracy for each k, and the last alpha."""
        numbers = jax.tree.map(np.float32, (setting, *arms[arm]))
        weights, alpha = _fit(seed, map_, pairs, draw.x, draw.y, *numbers, size.epochs)
        points = (map_.apply(weights, x) for x in (draw.x, draw.held_x))
        return accuracies(draw, *points), float(alpha)

    def tuned(arm: str) -> Record:
        @cache
        def by_k(setting: Setting) -> dict[int, float]:
            return fit(arm, setting, validation, 0)[0]

        best = climb(lambda setting: max(by_k(setting).values()), size.grid)
        chosen = {"setting": best._asdict(), "k": _best_k(by_k(best))}
        return chosen | {"validation": percent(max(by_k(best).values())), "accuracy": []}

    results = {arm: tuned(arm) for arm in names}
    control_k = _best_k(accuracies(validation, validation.x, validation.held_x))
    control = []
    for seed in range(1, size.most_seeds + 1):
        draw = pools.draw("test", seed, wrong)
        control.append(percent(accuracies(draw, draw.x, draw.held_x)[control_k]))
        for arm, result in results.items():
            by_k, alpha = fit(arm, Setting(**result["setting"]), draw, seed)
            result["accuracy"].append(percent(by_k[result["k"]]))
            if arm == LEARNED:
                result.setdefault("alpha", []).append(float(f"{alpha:.3g}"))
        ends = results[HEAVY]["accuracy"], results[GAUSSIAN]["accuracy"]
        if seed >= size.fewest_seeds and gap_of_seeds(*ends).reach <= _POINT:
            break
    return asdict(condition) | {"control": control, "alphas": results}
