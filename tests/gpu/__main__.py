"""Compile every program of each job for each card, with no GPU. `make gpu-check` runs this."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

from tests.gpu.cards import CARDS
from tests.gpu.faults import PLANTED
from tests.gpu.jobs import JOBS

_RECORD = Path(__file__).parents[2] / "experiments/results/compiled.json"
# Each of these holds gigabytes of features, which the CPU's memory must take for the card's.
_LARGE = ("make-mnist", "preset-paper", "preset-best")


def environment(cuda, card, cache):
    """Autotuning, and the choice of a sort, would both need the card itself."""
    flags = [
        "--xla_gpu_autotune_level=0",
        "--xla_gpu_enable_cub_radix_sort=false",
        f"--xla_gpu_cuda_data_dir={cuda}/nvidia/cuda_nvcc",
    ]
    return os.environ | {
        "PYTHONPATH": str(cuda),
        "XLA_FLAGS": " ".join(flags),
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(card.count),
        "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1",
        "JAX_COMPILATION_CACHE_DIR": str(cache / "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JTEMB_CACHE_DIR": str(cache),
        "JTEMB_FEATURE_CACHE_GIB": "0",
        "OPENBLAS_NUM_THREADS": "1",
    }


def run(cuda, cache, card, job, *planted):
    """What `one_job` finds. A process that fails is a fault too."""
    path, started = cache / f"{card}-{job}{len(planted)}.json", time.monotonic()
    done = subprocess.run(
        [sys.executable, "-m", "tests.gpu.one_job", card, job, str(path), *planted],
        env=environment(cuda, CARDS[card], cache),
        capture_output=True,
        encoding="utf-8",
    )
    if done.returncode:
        result = {"faults": [f"ended with status {done.returncode}:\n{done.stderr[-3000:]}"]}
    else:
        result = json.loads(path.read_text(encoding="utf-8"))
    title = " with ".join([f"{job} on {card}", *planted])
    seconds, count = time.monotonic() - started, result.get("programs", 0)
    lines = [f"{title}: {count} programs, {seconds:.0f} s", *result["faults"]]
    print("\n    ".join(lines), flush=True)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cuda", type=Path, help="a folder with JAX's CUDA plugin, and nvcc")
    parser.add_argument("--cards", nargs="+", choices=CARDS, default=list(CARDS))
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--publish", action="store_true", help="keep the figures for the docs")
    args = parser.parse_args()
    plain = [(card, job) for card in args.cards for job in args.jobs]
    planted = [(x.card, x.job, name) for name, x in PLANTED.items() if (x.card, x.job) in plain]
    cases, results = planted + plain, {}
    large = [case for case in cases if case[1] in _LARGE]
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(2) as lanes:

        def in_turn(some):
            results.update({case: run(args.cuda.resolve(), Path(cache), *case) for case in some})

        list(lanes.map(in_turn, [large, *([case] for case in cases if case not in large)]))
    failures = [f"{job} on {card}" for card, job in plain if results[card, job]["faults"]]
    for case in planted:
        if not any(PLANTED[case[2]].words in fault for fault in results[case]["faults"]):
            failures.append(f"{case[2]} was planted, and not found")
    if failures:
        raise SystemExit(f"Failed: {'; '.join(failures)}")
    if args.publish:
        jobs = json.loads(_RECORD.read_bytes())["jobs"] if _RECORD.exists() else {}
        for card, job in plain:
            jobs.setdefault(job, {})[card] = results[card, job]
        record = json.dumps({"jaxlib": version("jaxlib"), "jobs": jobs}, indent=1)
        _RECORD.write_text(record + "\n", encoding="utf-8")
    print(f"All compiled, and the {len(planted)} planted faults were found.")


if __name__ == "__main__":
    main()
