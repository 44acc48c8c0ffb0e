"""Confidence intervals of rates."""

import math

Z_95_ONE_SIDED = 1.645
Z_95_TWO_SIDED = 1.96


def compute_wilson_interval(
    count: int, total: int, z_score: float = Z_95_TWO_SIDED
) -> tuple[float, float]:
    """Return the bounds of the Wilson score interval of the rate `count / total`."""
    center = count + z_score**2 / 2
    margin = z_score * math.sqrt(count * (total - count) / total + z_score**2 / 4)
    denominator = total + z_score**2
    return max(0.0, (center - margin) / denominator), min(1.0, (center + margin) / denominator)
