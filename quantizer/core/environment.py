"""Sets the environment of our own processes, which the runtimes read as they are imported."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from .cpu_quota import cpu_quota

_NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}


def own_settings() -> dict[str, str]:
    """Return the variables that turn telemetry off and limit threads, where the user set none."""
    quota = cpu_quota()
    threads = {} if quota is None else {"OMP_NUM_THREADS": str(quota)}  # NumPy's BLAS reads it
    settings = _NO_TELEMETRY | threads
    return {name: value for name, value in settings.items() if name not in os.environ}


@contextmanager
def own_environment() -> Iterator[None]:
    """Apply `own_settings` within the block. Only the command line may, not the library."""
    added = own_settings()
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
