"""Image decoding, colour conversion, resampling, box geometry and overlays, on the host."""
