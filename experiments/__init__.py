"""The papers' tables and figures, and the benchmarks. Each module runs with `python -m`."""
