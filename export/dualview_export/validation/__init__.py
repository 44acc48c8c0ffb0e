"""Validation of an exported model against the FP32 model."""
