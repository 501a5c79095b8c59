"""Runs the command of `quantizer record` as a child process, and saves its models' calls."""

import os
import secrets
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from ..core.child_process import run_command
from ..core.errors import DataError, QuantizerError
from ..data.recording import Recording, is_recording_file
from ..io.atomic import check_writable, file_path
from ..io.paths import check_inputs_stay
from ..runtime.remote_calls import count_survivors, listening_to_children, with_hook
from .recording_calls import DEFAULT_MEMORY_MB, CallListener


def record_command(words: Sequence[str], output: str, tell: Callable[[str, object], None]) -> int:
    """Run the command, save what it recorded however it ends, and return its exit code."""
    command, target = _command(words), file_path(output)
    check_inputs_stay([target], command[:2])
    _check_replaceable(target)
    check_writable(target)
    listener = CallListener(DEFAULT_MEMORY_MB)
    with listening_to_children(listener) as settings:
        code = run_command(command, os.environ | settings)
        if count_survivors(settings):
            message = "The command left processes running. Their later calls are not recorded."
            tell("warning", message)
    for message in listener.warnings():
        tell("warning", message)
    recording = listener.recorder.recording
    if tracks := [track for track in recording.tracks if track.sequences]:
        _save(recording, target)
        tell("wrote", f"{output}: {', '.join(map(str, tracks))}")
    elif not code:
        raise DataError(
            "The command made no call to InferenceSession.run that could be recorded, so nothing "
            "was written. Its Python must see PYTHONPATH: drop -I, -E and -S, and where the "
            "command sets that variable, keep what it held."
        )
    return code


def _command(words: Sequence[str]) -> list[str]:
    """Return the command to run. A script gets our Python, unless it is a program after `--`."""
    has_dashes = list(words[:1]) == ["--"]
    if not (command := list(words[has_dashes:])):
        raise QuantizerError("Name what to record: quantizer record -o FILE -- python app.py")
    first = command[0] = os.path.expanduser(command[0])  # noqa: PTH111
    is_program = shutil.which(first) is not None
    if Path(first).is_file() and not (is_program and (has_dashes or Path(first).suffix != ".py")):
        return [sys.executable, *command]
    if Path(first).name == "env":
        pairs = (word.partition("=") for word in command)
        return [n + s + (with_hook(v) if n == "PYTHONPATH" else v) for n, s, v in pairs]
    if not is_program:
        raise QuantizerError(f"The script or program {first} does not exist. Check its path.")
    return command


def _check_replaceable(target: Path) -> None:
    """Refuse to replace any file but a recording, since the command might read it."""
    is_other = target.is_file() and target.stat().st_size and target.suffix != ".recording"
    if is_other and not is_recording_file(target):
        raise QuantizerError(
            f"Writing {target} would overwrite a file that is no recording, and that the command "
            "may read. Choose another name, or remove that file."
        )


def _save(recording: Recording, target: Path) -> None:
    """Save the recording, under another name if the command has taken its own meanwhile."""
    try:
        _check_replaceable(target)
        recording.save(target)
    except QuantizerError as error:
        spare = target.with_name(f"{target.name}.{secrets.token_hex(4)}.recording")
        recording.save(spare)
        raise QuantizerError(f"{error} The recording is in {spare}.") from error
