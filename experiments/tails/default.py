"""Whether `TEmbedding`'s deep map gains if its alpha learns as fast as the study's does."""

from experiments.harness.cells import percent
from experiments.harness.run import Record
from experiments.tails.problems import Draw, Pools
from experiments.tails.tuning import ALPHA_RATE, HIDDEN, Scaled, accuracies
from jtemb import TEmbedding, core


def _accuracy(model: TEmbedding, draw: Draw) -> float:
    by_k = accuracies(draw, model.transform(draw.x), model.transform(draw.held_x))
    return percent(max(by_k.values()))


def rates_of(pools: Pools, d: int, wrong: float, n_seeds: int) -> Record:
    """On validation rows, since this chooses a default."""
    usual, faster = [], []
    for seed in range(n_seeds):
        draw = pools.draw("validation", seed, wrong)
        model = TEmbedding(d, hidden_layers=HIDDEN, random_state=seed, verbose=False)
        usual.append(_accuracy(model.fit(draw.x, draw.y), draw))
        speed = ALPHA_RATE / model.settings_["learning_rate"]
        model.set_params(objective=Scaled(core.PairLoss(core.mcml), speed=speed))
        faster.append(_accuracy(model.fit(draw.x, draw.y), draw))
    return {"d": d, "wrong": wrong, "usual": usual, "faster": faster}
