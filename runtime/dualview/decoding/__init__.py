"""Video decoding: compressed packets to images."""
