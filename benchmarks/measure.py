"""One workload and one tool -> one row of results."""

import json
import sys
from pathlib import Path

from .judge import Judge
from .machine import describe_machine
from .table import Row
from .tools import TOOLS
from .worker import ToolCrash, quantize_in_process


class Bench:
    """Keeps each tool's file and figures for one workload in `folder`.

    A peer's are reused while the workload, the CPU and the libraries stay the same. Ours are
    always made again, and speed is always measured again.
    """

    def __init__(self, judge: Judge, folder: Path) -> None:
        self.judge, self.workload, self.folder = judge, judge.workload, folder
        folder.mkdir(parents=True, exist_ok=True)
        files = (self.workload.model, self.workload.warmup, self.workload.evaluation)
        stamps = [[path.stat().st_size, path.stat().st_mtime_ns] for path in files]
        self._conditions = {"files": stamps, "machine": describe_machine()}

    def measure(self, tool: str) -> Row:
        """The row has every figure, or else an `error`."""
        row = {"workload": self.workload.name, "tool": tool}
        try:
            return row | self._figures(tool) | self._speeds(tool)
        except ToolCrash as crash:
            if TOOLS[tool].is_ours:
                print(crash, file=sys.stderr)
            return row | {"error": f"crash: {last_line(crash)}"}
        except Exception as error:  # onnxruntime's errors have no narrower base class.
            return row | {"error": f"cannot be judged: {last_line(error)}"}

    def _file(self, tool: str) -> Path:
        return self.folder / f"{tool}.onnx"

    def _figures(self, tool: str) -> Row:
        file = self._file(tool)
        record = file.with_suffix(".json")
        if not TOOLS[tool].is_ours and file.exists() and record.exists():
            kept = json.loads(record.read_text())
            if kept["conditions"] == self._conditions:
                return kept["figures"]
        record.unlink(missing_ok=True)
        file.unlink(missing_ok=True)
        cost = quantize_in_process(tool, self.workload.model, self.workload.warmup, file)
        figures = self.judge.accuracy(file)._asdict() | {"size": self.judge.size(file)} | cost
        record.write_text(json.dumps({"conditions": self._conditions, "figures": figures}))
        return figures

    def _speeds(self, tool: str) -> Row:
        if TOOLS[tool].is_ours:
            return self.speeds_with_rival(self._file(tool))
        return self.judge.speed(self._file(tool))._asdict()

    def speeds_with_rival(self, file: Path) -> Row:
        """Speed against the float model, and against the workload's named peer if it has one."""
        speeds = self.judge.speed(file)._asdict()
        rival = self.workload.task.rival
        if rival is None:
            return speeds
        try:
            self._figures(rival)
            against = self.judge.speed(file, baseline=self._file(rival))
        except Exception as error:  # A peer's failure must not cost us our row.
            print(f"not timed against {rival}: {last_line(error)}", file=sys.stderr)
            return speeds
        return speeds | {"rival": rival, "rival_speedup": against.speedup}


def last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2] or type(error).__name__
