"""Post-training quantisation to INT8 and FP8."""
