"""Using a finished run: evaluation, videos, plots and ONNX export."""
