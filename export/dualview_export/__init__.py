"""ONNX export, quantisation and validation of the exported model."""
