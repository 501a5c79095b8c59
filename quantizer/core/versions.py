"""Checks the format version of a saved plan or calibration."""

from .atomic import PathLike
from .errors import QuantizerError


def check_version(
    found: object, current: int, path: PathLike, kind: str, error: type[QuantizerError]
) -> None:
    """Raise `error` for a later release's file, and ValueError for a version that none writes."""
    if found == current:
        return
    if isinstance(found, int) and found > current:
        raise error(
            f"{path} has {kind} format {found}, and this release reads {current}. "
            "Upgrade onnx-int8-quantizer."
        )
    raise ValueError(f"its version is {found!r:.40}, not {current}")
