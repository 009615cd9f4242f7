"""Cron expressions as robfig/cron reads them: its version 3 for Argo, and its version 1 for KFP."""

from dataclasses import dataclass
from datetime import datetime, tzinfo

# Sunday is only 0. Names and macros, which the library has, are not implemented.
BOUNDS = [(0, 59), (0, 59), (0, 23), (1, 31), (1, 12), (0, 6)]


@dataclass
class Cron:
    """The values of second, minute, hour, day, month and weekday."""

    fields: list[set[int]]
    needs_both_days: bool

    def last_due(self, after: float, until: float, zone: tzinfo) -> int | None:
        """The latest start in the interval, in seconds since 1970."""
        for time in range(int(until), int(after), -1):
            at = datetime.fromtimestamp(time, zone)
            parts = (at.second, at.minute, at.hour, at.day, at.month, at.isoweekday() % 7)
            *clock, day, month, weekday = (a in b for a, b in zip(parts, self.fields, strict=True))
            if all(clock) and month and (all if self.needs_both_days else any)((day, weekday)):
                return time
        return None


def values(field: str, least: int, most: int) -> set[int]:
    found: set[int] = set()
    for item in field.split(","):
        span, has_step, step = item.partition("/")
        first, has_last, last = (f"{least}-{most}" if span in ("*", "?") else span).partition("-")
        start, end = int(first), int(last) if has_last else most if has_step else int(first)
        if not least <= start <= end <= most:
            raise ValueError(f"{item} is not within {least} to {most}")
        found |= set(range(start, end + 1, int(step) if has_step else 1))
    return found


def parse(fields: list[str], is_star: list[bool]) -> Cron:
    parsed = [values(field, *bounds) for field, bounds in zip(fields, BOUNDS, strict=True)]
    return Cron(parsed, needs_both_days=is_star[3] or is_star[5])


def of_argo(text: str) -> Cron:
    fields = "* * * * * *".split() if text == "@every 1s" else ["0", *text.split()]
    return parse(fields, [field in ("*", "?") for field in fields])


def of_kfp(text: str) -> Cron:
    """The first field is the second, and it is the weekday that may be left out."""
    fields = text.split()
    fields += ["*"] * (len(fields) == 5)
    return parse(fields, [field[0] in "*?" for field in fields])
