"""Quantizes workloads with this package and with its peers, and judges the results alike."""

import os

# These are read when the libraries load, so they are set before any module here imports one.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["NNCF_CI"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
