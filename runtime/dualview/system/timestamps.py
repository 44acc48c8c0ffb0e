"""ISO 8601 timestamps."""

from datetime import datetime, timezone


def format_iso_time(unix_time: float) -> str:
    """Return local time with its UTC offset, such as 2027-01-08T09:30:00.250+01:00."""
    local_time = datetime.fromtimestamp(unix_time, timezone.utc).astimezone()
    return local_time.isoformat(timespec="milliseconds")
