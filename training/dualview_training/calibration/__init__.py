"""Fitting after training: temperatures, the escalation threshold, OOD detectors and heads."""
