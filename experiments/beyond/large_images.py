"""The time and the working memory of encoding one large image."""

import time
from functools import partial

import numpy as np

from experiments.beyond.targets import half_recipe
from experiments.harness.features import CachedStack, dictionary_images
from experiments.harness.run import Record, Run
from jtemb.core.patches.encoding import encode_layers
from jtemb.data.images import resize
from jtemb.run.patches import encode_stack

SIDES = (32, 224, 448, 896)


def run_cell(run: Run) -> None:
    if not run.wants(cell := "large-images"):
        return
    data, recipe = run.dataset("cifar10"), half_recipe(run)
    cached = CachedStack(run, dictionary_images(data), recipe)
    first = cached.stack.layers[0]

    def measure(side: int) -> Record:
        images = np.stack([resize(image, (side, side)) for image in data.train_images[:4]])
        encode_stack(images, cached.stack)
        started = time.perf_counter()
        encode_stack(images, cached.stack)
        seconds = (time.perf_counter() - started) / len(images)
        compiled = encode_layers.lower(images[:1].astype("f"), [first]).compile()
        working = compiled.memory_analysis().temp_size_in_bytes  # type: ignore[union-attr]
        return {
            "side": side,
            "seconds_an_image": round(seconds, 3),
            "working_mib": round(working / 2**20, 1),
            "whole_map_mib": round(4 * side**2 * 2 * len(first.atoms) / 2**20, 1),
        }

    sides = SIDES[:1] if run.tiny else SIDES
    runs = [run.measured({**cached.settings, "side": s}, partial(measure, s)) for s in sides]
    summary = ", ".join(
        "{side} px: {seconds_an_image} s, {working_mib} MiB".format(**r["result"]) for r in runs
    )
    run.record(cell, cached.settings, runs, summary)
