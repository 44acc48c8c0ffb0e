"""CUDA kernels, their launcher and the TensorRT crop plugin. Importing this loads no CUDA."""
