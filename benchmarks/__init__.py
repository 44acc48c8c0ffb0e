"""Benchmarks that generate the tables in the docs. Performance targets are checked only here."""
