"""Classify a frame that is already on the GPU: python samples/pycuda_app.py IMAGE"""

import sys

import pycuda.autoprimaryctx  # dualview also uses the primary context
import pycuda.driver
import pycuda.gpuarray

import dualview

stream = pycuda.driver.Stream()
frame = pycuda.gpuarray.to_gpu_async(dualview.read_image(sys.argv[1]), stream=stream)
# Launch your own kernels here, on the same stream. No synchronisation is needed.

with dualview.load(device="cuda", max_batch=1) as classifier:
    result = classifier(frame, color="rgb", cuda_stream=stream.handle)

print(result.label, f"{result.confidence:.0%}")
