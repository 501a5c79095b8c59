import os

os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import onnx
import onnxruntime
import pytest
from hypothesis import settings
from packaging.version import Version

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    """The default call times its result, which no test relies on. So chance must not warn."""
    monkeypatch.setattr("quantizer.report.remarks._SLOWER", 0.02)
    monkeypatch.setattr("quantizer.evaluation.speed._SECONDS", 0)


def pytest_configure(config):
    config.addinivalue_line("markers", "recent: needs onnxruntime 1.32 and onnx 1.24")


def pytest_runtest_setup(item):
    """The suite also runs at the lower bounds of setup.cfg, which do not know every op."""
    needed = {onnxruntime: "1.32", onnx: "1.24"} if item.get_closest_marker("recent") else {}
    for package, version in needed.items():
        if Version(package.__version__) < Version(version):
            pytest.skip(f"needs {package.__name__} {version}")
