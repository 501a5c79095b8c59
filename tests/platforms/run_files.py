"""Runs each file that standard input names, on whatever onnxruntime and CPU it finds."""

import json
import sys

import numpy as np
import onnxruntime as ort

for path, shape in json.load(sys.stdin).items():
    x = np.fromfile(f"{path}.input", np.float32).reshape(shape)
    ort.InferenceSession(f"{path}.onnx").run(None, {"x": x})[0].tofile(f"{path}.output")
