"""Generators of synthetic images and videos with ground truth."""
