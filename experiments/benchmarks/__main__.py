"""Time each stage beside its baseline. Peers are used if they are installed (`jtemb[peers]`).

Cells: encoding, dictionary, minibatch-mcml, minibatch-cmm, knn, pixels, pixels-deep, epochs,
objective and pipeline. On a CPU, the full-size pipeline takes hours and runs only when it is named.
"""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial

import jax

from experiments.benchmarks import minibatch, peers, pipeline, scale, stages
from experiments.harness.provenance import provenance
from experiments.harness.run import Record, Run, parser, start
from jtemb.core.hardware import on_cpu
from jtemb.run.devices import row_mesh

CELLS: dict[str, Callable[[Run], Record]] = {
    "encoding": stages.encoding,
    "dictionary": stages.dictionary,
    "minibatch-mcml": partial(minibatch.minibatch, objective="mcml"),
    "minibatch-cmm": partial(minibatch.minibatch, objective="cmm"),
    "knn": stages.knn,
    "pixels": peers.pixels,
    "pixels-deep": peers.pixels_deep,
    "epochs": scale.epochs,
    "objective": scale.objective,
    "pipeline": pipeline.pipeline,
}


def main(argv: Sequence[str] | None = None) -> None:
    args = parser(__doc__).parse_args(argv)
    with start("benchmarks", args) as run:
        platform = row_mesh().devices.flat[0].platform
        too_slow = on_cpu() and args.preset == "full" and "pipeline" not in args.only
        for cell, measure in CELLS.items():
            if run.wants(cell) and not (cell == "pipeline" and too_slow):
                result = measure(run)
                record = {"result": result, **provenance()}
                run.record(f"{platform}-{cell}", asdict(run.size), [record], json.dumps(result))


if __name__ == "__main__":
    # Some cells start a second process, which needs its share of a GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax.config.update("jax_enable_compilation_cache", False)
    main()
