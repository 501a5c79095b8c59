"""Who may import whom."""

import ast
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
LOWER_LAYERS = ("calibration", "propagation")
# Lowest first. Each imports only from earlier rows.
ORDER = (
    *("calibration propagation core", "graph", "io", "data ops", "runtime", "targets"),
    *("config", "evaluation", "passes", "plan", "forms", "planning", "statistics", "algorithms"),
    *("search", "report", "migrations", "api", "cli __init__", "__main__"),
)
ROW = {name: number for number, row in enumerate(ORDER) for name in row.split()}
SOURCES = [
    path
    for layer in ("quantizer", *LOWER_LAYERS)
    for path in (ROOT / layer).rglob("*.py")
    if path == path.resolve()
]


def imports(layer):
    """(file, dotted name) for each import in a layer, with relative names as installed."""
    files = [path for path in (ROOT / layer).rglob("*.py") if path == path.resolve()]
    assert files
    for path in files:
        package = path.relative_to(ROOT).parent.parts
        package = ("quantizer", *package) if layer in LOWER_LAYERS else package
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = package[: len(package) + 1 - node.level] if node.level else ()
                for alias in node.names:
                    yield path, ".".join(filter(None, [*base, node.module, alias.name]))


def within(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


@pytest.mark.parametrize("layer", LOWER_LAYERS)
def test_lower_layers_import_neither_the_api_nor_each_other(layer):
    inside = [(path, name) for path, name in imports(layer) if within(name, "quantizer")]
    assert [(path, name) for path, name in inside if not within(name, f"quantizer.{layer}")] == []


@pytest.mark.parametrize("layer", ["quantizer", *LOWER_LAYERS])
def test_the_product_imports_no_other_quantizer_and_nothing_that_is_not_installed(layer):
    banned = ("torch", "onnxruntime.quantization", "nncf", "benchmarks", "examples", *LOWER_LAYERS)
    assert [(path, name) for path, name in imports(layer) if within(name, *banned)] == []


def test_each_package_imports_only_from_earlier_rows():
    upward = []
    for path, name in imports("quantizer"):
        own = Path(path.relative_to(ROOT).parts[1]).stem
        other = name.split(".")[1] if within(name, "quantizer") else own
        if other != own and ROW[other] >= ROW[own]:
            upward.append((path, name))
    assert upward == []


def test_no_modules_import_each_other_in_a_circle():
    def file_of(name):
        parts = name.split(".")
        path = ROOT.joinpath(*parts[not set(LOWER_LAYERS).isdisjoint(parts[1:2]) :])
        found = [file for file in (path.with_suffix(".py"), path / "__init__.py") if file.exists()]
        return found[0].resolve() if found else file_of(name.rpartition(".")[0])

    needs = defaultdict(set)
    for layer in ("quantizer", *LOWER_LAYERS):
        for path, name in imports(layer):
            if within(name, "quantizer"):
                needs[path].add(file_of(name))
    assert set(TopologicalSorter(needs).static_order()) <= set(SOURCES)


def test_modules_are_short():
    assert [path for path in SOURCES if len(path.read_text("utf-8").splitlines()) > 400] == []
    assert len(list((ROOT / "quantizer").glob("*.py"))) <= 8


def test_the_package_loads_no_dependency_until_a_name_is_used():
    program = (
        "import sys, quantizer.core.errors\n"
        "assert not {'numpy', 'onnx', 'onnxruntime'} & set(sys.modules)\n"
        "assert set(quantizer.__all__) <= set(dir(quantizer))\n"
        "assert not hasattr(quantizer, 'quantise')\n"
        "from quantizer import *\n"
    )
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
