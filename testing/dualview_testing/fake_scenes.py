"""Synthetic videos of discs, for the classifier of `fake_backend`."""

from dualview_testing.fake_backend import draw_background, draw_discs

BACKGROUND = draw_background(480, 280)


def build_scene(*intervals, background=BACKGROUND):
    """Return a `draw_frame(time)` that shows the disc of each (start, end, disc) interval."""
    return lambda time: draw_discs(
        background, *(disc for start, end, disc in intervals if start <= time < end)
    )


def summarize_visits(visits):
    return [(visit.label, round(visit.start, 1), round(visit.end, 1)) for visit in visits]
