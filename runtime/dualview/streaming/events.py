"""The event types that `Stream.events` yields."""

from dataclasses import dataclass, field
from typing import Literal

from dualview.errors import SourceError
from dualview.results import Result, Visit

Status = Literal["online", "offline", "frozen"]


@dataclass(frozen=True, slots=True)
class SourceStatus:
    """A change in the status of a live source, or in the reason for its outage.

    Attributes:
        source: The name of the source.
        status: "online" while it delivers frames, "offline" while it is disconnected, and
            "frozen" while it repeats the same frame.
        reason: Why the source is not online. Empty while it is online.
        since: The Unix time at which the outage started, or None while the source is online.
    """

    source: str
    status: Status
    reason: str = ""
    since: float | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class SourceEnded:
    """The end of a video or a live source. No further event refers to that source."""

    source: str


Event = Result | Visit | SourceStatus | SourceEnded | SourceError
