"""ONNX Runtime, on one thread and with its telemetry off. Everything else in this package takes it from here."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or the import itself reports to Microsoft, and stores a device id

import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as MissingKernelError

__all__ = ["MissingKernelError", "open_session"]

onnxruntime.disable_telemetry_events()


def open_session(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # errors are raised anyway
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    slow_fusions = {"SkipLayerNormFusion"}  # its kernel takes ten times as long as the two that it replaces
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], disabled_optimizers=slow_fusions)
