"""The time and the working memory of encoding one large image."""

import time
from functools import cache, partial

import jax

from experiments.harness.presets import sized_preset
from experiments.harness.run import Record, Run
from jtemb import core

SIDES = (32, 224, 448, 896)
_LEARNED_FROM = 512


def run_cell(run: Run) -> None:
    if not run.wants(cell := "large-images"):
        return
    images = run.dataset("cifar10").train_images[:_LEARNED_FROM] / 255
    settings = {"cell": cell, "atoms": sized_preset(run, "best")["features"].n_atoms // 2}
    learned = cache(
        lambda: core.learn_layered_features(jax.random.key(0), images, n_atoms=settings["atoms"])
    )

    def measure(side: int) -> Record:
        image = jax.image.resize(images[:1], (1, side, side, images.shape[-1]), "cubic")
        compiled = jax.jit(core.extract).lower(learned(), image).compile()
        compiled(learned(), image).block_until_ready()
        started = time.perf_counter()
        compiled(learned(), image).block_until_ready()
        seconds = time.perf_counter() - started
        working = compiled.memory_analysis().temp_size_in_bytes  # type: ignore[union-attr]
        return {
            "side": side,
            "seconds_an_image": round(seconds, 3),
            "working_mib": round(working / 2**20, 1),
            "whole_map_mib": round(4 * side**2 * 2 * len(learned().layers[0].atoms) / 2**20, 1),
        }

    sides = SIDES[:1] if run.tiny else SIDES
    runs = [run.measured({**settings, "side": side}, partial(measure, side)) for side in sides]
    summary = ", ".join(
        "{side} px: {seconds_an_image} s, {working_mib} MiB".format(**r["result"]) for r in runs
    )
    run.record(cell, settings, runs, summary)
