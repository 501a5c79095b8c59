"""Quantizes a model at start-up, or reuses the saved file, and serves it from several threads.

    python examples/serve.py model.onnx warmup.npz --cache int8-cache --port 8000

POST an .npz of inputs by name to the address that it prints. The answer is an .npz of outputs.
Python's own HTTP server keeps the example short; in production, call `open_int8` from yours.
"""

import argparse
import hashlib
import io
import logging
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from quantizer import QuantizerConfig, quantize


def fingerprint(model: Path, warmup: Path) -> str:
    """Changes with the contents of the model, its external weights or the data, or on upgrades."""
    tensors = (v.const_value for g in ir.load(model).graphs() for v in g.initializers.values())
    external = {Path(tensor.path) for tensor in tensors if isinstance(tensor, ir.ExternalTensor)}
    versions = [metadata.version(name) for name in ("onnx-int8-quantizer", "onnxruntime")]
    digest = hashlib.sha256(" ".join(versions).encode())
    for path in (model, *sorted(external), warmup):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def open_int8(model: Path, warmup: Path, cache: Path) -> ort.InferenceSession:
    """Keep `cache` on this machine, since the quantizer tunes for the CPU that it runs on."""
    saved = cache / f"{model.stem}.{fingerprint(model, warmup)}.int8.onnx"
    if not saved.exists():
        cache.mkdir(parents=True, exist_ok=True)
        # Saving is atomic, so a replica that starts meanwhile never reads half a file.
        quantize(model, QuantizerConfig(progress=False), warmup).save(saved)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1  # The requests run in parallel, so each needs one core.
    return ort.InferenceSession(str(saved), options, ["CPUExecutionProvider"])


def make_server(session: ort.InferenceSession, port: int) -> ThreadingHTTPServer:
    """Each request gets a thread. They share the session, whose `run` is thread-safe."""
    names = [output.name for output in session.get_outputs()]

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            try:
                body = self.rfile.read(int(self.headers["Content-Length"]))
                outputs = session.run(names, dict(np.load(io.BytesIO(body))))
            except Exception as error:  # onnxruntime's errors have no narrower base class.
                self.send_error(HTTPStatus.BAD_REQUEST, explain=str(error))
                return
            answer = io.BytesIO()
            np.savez(answer, **dict(zip(names, outputs, strict=True)))
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Length", str(answer.tell()))
            self.end_headers()
            self.wfile.write(answer.getvalue())

        def log_message(self, form: str, *values: object) -> None:
            logging.info(form, *values)

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", type=Path, help="the float model")
    parser.add_argument("warmup", type=Path, help="an .npz of real inputs, by input name")
    parser.add_argument("--cache", type=Path, default=Path("int8-cache"), help="for the INT8 file")
    parser.add_argument("--port", type=int, default=8000, help="0 picks a free one")
    args = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)
    logging.captureWarnings(True)  # The quantizer's warnings belong in the service's log.
    with make_server(open_int8(args.model, args.warmup, args.cache), args.port) as server:
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
