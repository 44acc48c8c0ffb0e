"""Reconnection delays for live sources."""

import logging

from dualview.errors import SourceError
from dualview.streaming.sources.source_frame import AuthenticationError

log = logging.getLogger(__name__)
INITIAL_DELAY_SECONDS = 0.1
MAX_DELAY_SECONDS = 2.0
# Cameras lock an account after about five failed logins in 30 minutes. Exiting would not prevent
# that, because a service manager would restart the process and retry immediately.
AUTHENTICATION_DELAYS_SECONDS = (30, 600, 3600)


class ReconnectBackoff:
    """Exponential backoff for one outage of one source."""

    def __init__(self, source_name: str) -> None:
        self.source_name = source_name
        self.delay_seconds = INITIAL_DELAY_SECONDS
        self.failed_login_count = 0
        self.last_message = ""

    def record_failure(self, error: SourceError | None, reason: str) -> float:
        """Record a failed connection, and return the delay in seconds before the next attempt.

        Args:
            error: The error, or None if the stream ended without one.
            reason: The text to log. Consecutive identical messages are logged once.
        """
        delay: float
        if isinstance(error, AuthenticationError):
            index = min(self.failed_login_count, len(AUTHENTICATION_DELAYS_SECONDS) - 1)
            delay = AUTHENTICATION_DELAYS_SECONDS[index]
            self.failed_login_count += 1
            message = f"{reason}; trying again in {delay} s, to avoid an account lockout"
        else:
            delay = self.delay_seconds
            self.delay_seconds = min(2 * delay, MAX_DELAY_SECONDS)
            message = f"{reason}; reconnecting"
        if message != self.last_message:
            log.warning("%s: %s", self.source_name, message)
        self.last_message = message
        return delay
