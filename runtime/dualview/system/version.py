"""The version of this package."""

# A constant, because package metadata is absent when the package is only on PYTHONPATH, or
# describes another installed copy.
VERSION = "0.6.0"
