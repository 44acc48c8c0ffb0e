"""Fakes, servers and fixtures for the tests and benchmarks. It is not shipped."""
