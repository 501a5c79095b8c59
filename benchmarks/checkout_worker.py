"""Records and quantizes with the package of any checkout, in a process of its own."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from .apps import APPS, App
from .feeds import read_feeds
from .judge import open_session
from .worker import measure_process, record_cost


def cost_at(checkout: Path, folder: Path) -> dict[str, float]:
    """Return the cost of the default call, for the workload or application in `folder`."""
    paths = [str(path.absolute()) for path in (checkout, folder)]
    return measure_process("benchmarks.checkout_worker", *paths)


def _calls(package: ModuleType, app: App, folder: Path) -> dict[Path, Any]:
    """Record the application's warm-up, and return the recording for each of its models."""
    models = [folder / name for name in app.models]
    with package.record() as calls:
        app.warm_up(list(map(open_session, models)), folder)
    return dict.fromkeys(models, calls)


def _work(checkout: str, folder: Path) -> None:
    sys.path.insert(0, checkout)
    package, app = import_module("quantizer"), APPS.get(folder.name)
    if not Path(package.__file__).is_relative_to(checkout):
        raise SystemExit(f"The package came from {package.__file__}, not from {checkout}.")
    given = {} if app else {folder / "model.onnx": read_feeds(folder / "warmup.npz")}

    def quantize_all() -> None:
        for model, data in (_calls(package, app, folder) if app else given).items():
            package.quantize(model, package.QuantizerConfig(progress=False), data).save(model.name)

    record_cost(quantize_all)


if __name__ == "__main__":
    _work(sys.argv[1], Path(sys.argv[2]))
