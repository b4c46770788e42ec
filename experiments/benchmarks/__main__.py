"""Time each stage beside its peer, if that is installed (`jtemb[peers]`).

The backbones' cells need `jtemb[pretrained]`, and page needs chromium. On a CPU, the cells named
pipeline-* take hours at the full size, and run only when they are named.
"""

import jax

from experiments.benchmarks.cells import run_cells
from experiments.harness.experiment import SIZE_FLAGS, Experiment

main = Experiment("benchmarks", __doc__, run_cells, SIZE_FLAGS)

if __name__ == "__main__":
    jax.config.update("jax_enable_compilation_cache", False)
    main()
