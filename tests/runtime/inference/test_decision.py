"""The escalation rate limiter."""

from hypothesis import given
from hypothesis import strategies as st

from dualview.inference.decision import EscalationRateLimiter


@given(st.floats(0, 1), st.lists(st.lists(st.floats(0, 1), min_size=1, max_size=8), max_size=30))
def test_the_rate_limiter_enforces_the_rate_and_selects_the_least_confident(max_rate, batches):
    limiter, escalated_count, frame_count = EscalationRateLimiter(max_rate), 0, 0
    for confidences in batches:
        limiter.add_tokens(len(confidences))
        selected = limiter.select_indices(list(range(len(confidences))), confidences)
        escalated_count, frame_count = (
            escalated_count + len(selected),
            frame_count + len(confidences),
        )
        assert max_rate * frame_count - 1 <= escalated_count <= max_rate * frame_count + 1e-6
        assert [confidences[i] for i in selected] == sorted(confidences)[: len(selected)]
