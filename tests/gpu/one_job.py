"""`python -m tests.gpu.one_job CARD JOB RESULT [PLANTED]`, in the environment of `__main__`."""

import json
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

from tests.gpu.cards import CARDS
from tests.gpu.compiling import examine
from tests.gpu.faults import PLANTED
from tests.gpu.jobs import JOBS
from tests.gpu.rehearsal import rehearsal


def check(card, job):
    with tempfile.TemporaryDirectory() as folder, rehearsal(card) as programs:
        job(Path(folder))
    found = [(program.name, examine(card, program)) for program in programs.values()]
    return {
        "programs": len(found),
        "needed_bytes": max(one.needed_bytes for _, one in found),
        "exchanged_bytes": max(one.exchanged_bytes for _, one in found),
        "faults": [f"{name} {one.fault}" for name, one in found if one.fault],
    }


if __name__ == "__main__":
    card, job, path, *planted = sys.argv[1:]
    with PLANTED[planted[0]].in_place() if planted else nullcontext():
        result = check(CARDS[card], JOBS[job])
    Path(path).write_text(json.dumps(result), encoding="utf-8")
