"""Hardware detection, caching, TLS and redaction. Independent of images and models."""
