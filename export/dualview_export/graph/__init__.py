"""Tracing and editing of ONNX graphs."""
