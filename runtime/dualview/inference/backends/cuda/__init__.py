"""The CUDA pre- and postprocessing pipeline that the TensorRT and PyTorch backends share."""
