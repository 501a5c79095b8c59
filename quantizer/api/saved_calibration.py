"""What a calibration pass leaves: a histogram for each tensor, and no batch itself."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from ..calibration import Histogram, merge_histograms
from ..core.archives import read_arrays, write_arrays
from ..core.atomic import PathLike, replacing
from ..core.errors import DataError
from ..core.versions import check_version
from ..passes.rewrite import Rewrite

_FORMAT = "onnx-int8-quantizer calibration"
_VERSION = 1


@dataclass(frozen=True)
class Calibration:
    """Pass it to `quantize` in place of the batches. `batches` counts those that it has seen.

    It holds for the model with that `fingerprint`, after the accepted `rewrites` out of
    `rule_names`.

    Internal: `histograms`, `fingerprint`, `rewrites`, `rule_names` and the constructor.
    """

    histograms: dict[str, Histogram] = field(repr=False)
    batches: int
    fingerprint: str = field(repr=False)
    rewrites: tuple[Rewrite, ...] = field(repr=False)
    rule_names: tuple[str, ...] = field(repr=False)

    def merge(self, other: "Calibration") -> "Calibration":
        """The calibration of both sets of batches, exactly as one pass over all would give it."""
        if not isinstance(other, Calibration) or other.fingerprint != self.fingerprint:
            raise DataError("Only calibrations of the same model can be merged.")
        ours, theirs = ([r.text for r in side.rewrites if r.accepted] for side in (self, other))
        if ours != theirs or self.histograms.keys() != other.histograms.keys():
            raise DataError(
                "The two calibrations cover different tensors. Make both with the same config."
            )
        histograms = merge_histograms(self.histograms, other.histograms)
        return replace(self, histograms=histograms, batches=self.batches + other.batches)

    def save(self, path: PathLike) -> None:
        """Write a zip of .npy arrays, atomically."""
        header = {
            "format": _FORMAT,
            "version": _VERSION,
            "fingerprint": self.fingerprint,
            "batches": self.batches,
            "rewrites": [asdict(rewrite) for rewrite in self.rewrites],
            "rule_names": self.rule_names,
            "tensors": list(self.histograms),
        }
        arrays = {str(i): each.to_array() for i, each in enumerate(self.histograms.values())}
        with replacing(path) as draft:
            text = np.frombuffer(json.dumps(header).encode(), np.uint8)
            write_arrays(draft, {"header": text, **arrays}, compress=True)

    @classmethod
    def load(cls, path: PathLike) -> "Calibration":
        try:
            arrays = read_arrays(Path(path))
            header = json.loads(arrays["header"].tobytes())
            if header["format"] != _FORMAT:
                raise ValueError("it has another format")
            check_version(header["version"], _VERSION, path, "calibration", DataError)
            return cls(
                {n: Histogram.from_array(arrays[str(i)]) for i, n in enumerate(header["tensors"])},
                int(header["batches"]),
                header["fingerprint"],
                tuple(Rewrite(**rewrite) for rewrite in header["rewrites"]),
                tuple(header["rule_names"]),
            )
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error.strerror or error}.") from error
        except (ValueError, TypeError, LookupError, RecursionError) as error:
            raise DataError(
                f"{path} is no calibration, or is damaged ({error}). Pass a file that "
                "Calibration.save wrote."
            ) from error
