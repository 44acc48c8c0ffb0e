"""Inference backends. The cascade depends only on the protocols in `base`."""
