"""Measures `compare`, or one run of both models, in a process of its own."""

import sys
from pathlib import Path

from .feeds import read_feeds
from .judge import open_session
from .worker import measure_process, record_cost


def cost_of_comparing(job: str, *files: Path) -> dict[str, float]:
    """Return the cost of the job "compare" or "run", for a float file, an INT8 file and data."""
    return measure_process("benchmarks.compare_worker", job, *(str(f.absolute()) for f in files))


def _work(job: str, float_model: str, int8_model: str, data: str) -> None:
    from quantizer import compare

    feeds = read_feeds(Path(data))
    if job == "compare":
        record_cost(lambda: compare(float_model, int8_model, feeds, progress=False))
        return
    sessions = [open_session(model) for model in (float_model, int8_model)]

    def run_both() -> object:
        return [session.run(None, feed) for session in sessions for feed in feeds]

    for _ in range(2):  # the first plans the memory, and the second takes it
        run_both()
    record_cost(run_both)


if __name__ == "__main__":
    _work(*sys.argv[1:])
