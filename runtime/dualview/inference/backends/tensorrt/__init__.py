"""The `tensorrt` backend, on TensorRT or TensorRT for RTX."""
