"""Who may import whom."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
LOWER_LAYERS = ("calibration", "propagation")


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
