"""Fakes of the CUDA driver, TensorRT and `torch.cuda`, for running GPU code without a GPU."""
