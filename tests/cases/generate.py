"""Prints seeded random rules with their fire times, as JSON Lines.

Arguments: cron|rrule COUNT. It needs cronsim, python-dateutil and tzdata.
"""

import json
import random
import signal
import sys
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import islice
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from dateutil.rrule import rrulestr

# The clocks of Santiago and Havana change at midnight.
ZONES = [
    "UTC",
    "Europe/Berlin",
    "Europe/London",
    "America/New_York",
    "America/Santiago",
    "America/Havana",
    "Australia/Adelaide",
    "Asia/Kolkata",
]
# Where the clocks do not change by an hour on the hour, cronsim skips or repeats times.
ODD_ZONES = ["Australia/Lord_Howe", "Pacific/Chatham"]
WEEKDAYS = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"]
UNITS = {"SECONDLY": 1, "MINUTELY": 60, "HOURLY": 3600, "DAILY": 86400}
TIMES = 6
HOUR = timedelta(hours=1)
HOURS = [datetime(2024, 1, 1, tzinfo=UTC) + HOUR * n for n in range(366 * 24)]
Case = dict[str, str | list[str]]


@cache
def clock_changes(zone: ZoneInfo) -> list[datetime]:
    offsets = [hour.astimezone(zone).utcoffset() for hour in HOURS]
    return [HOURS[n] for n in range(1, len(HOURS)) if offsets[n] != offsets[n - 1]]


def some_start(zone: ZoneInfo) -> datetime:
    """An instant that is usually within three hours of a clock change of 2024."""
    changes = clock_changes(zone)
    near = random.choice(changes if changes and random.random() < 0.8 else HOURS)
    return near + timedelta(seconds=random.randint(-10800, 3600))


def text(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def cron_field(least: int, most: int, star: float) -> str:
    if random.random() < star:
        return "*"
    low = random.randint(least, least + 3 if random.random() < 0.6 else most - 1)
    high, step = random.randint(low + 1, most), random.randint(1, most // 3)
    ranges = [
        f"*/{step}",
        f"{low}-{high}",
        f"{low}-{high}/{step}",
        f"{low or 1}/{step}",
    ]
    return random.choice([f"{low}", f"{low},{high}", *ranges])


def cron_case(zone: ZoneInfo) -> Case:
    day = "L" if random.random() < 0.03 else cron_field(1, 31, 0.8)
    numbered = random.choice(["5L", "1#2", "0#5"])
    weekday = numbered if random.random() < 0.03 else cron_field(0, 6, 0.8)
    time = [cron_field(0, 59, 0.1), cron_field(0, 23, 0.2)]
    # With six fields, cronsim fires even a fixed time twice in a repeated hour.
    has_seconds = random.random() < 0.2 and any(it.startswith("*") for it in time)
    seconds = [cron_field(0, 59, 0.1)] if has_seconds else []
    line = " ".join([*seconds, *time, day, cron_field(1, 12, 0.9), weekday])
    after = some_start(zone)
    # From the second pass of a repeated hour, cronsim can give times that have passed.
    times = (
        it for it in CronSim(line, after.astimezone(zone)) if it.astimezone(UTC) > after
    )
    found = [text(time) for time in islice(times, TIMES)]
    return {"cron": line, "tz": zone.key, "after": text(after), "next": found}


def rrule_parts() -> dict[str, str]:
    frequency = random.choice([*UNITS, "WEEKLY", "MONTHLY", "YEARLY"])
    intervals = [7, 15, 60, 90, 3600] if frequency in ("SECONDLY", "MINUTELY") else [1]
    parts = {"FREQ": frequency, "INTERVAL": str(random.choice([1, 2, 3, *intervals]))}
    numbered = [f"{n}{day}" for n in (1, 2, 5, -1, -2) for day in WEEKDAYS]
    choices: dict[str, tuple[float, list[int] | list[str]]] = {
        "BYMONTH": (0.15, list(range(1, 13))),
        # In some years, dateutil misses the days of week 52 that fall in January.
        "BYWEEKNO": (0.06, [1, 2, 13, 44, 51, -1, -2]),
        "BYYEARDAY": (0.04, [1, 60, 91, 301, 366, -1, -306]),
        "BYMONTHDAY": (0.15, [1, 10, 13, 27, 29, 31, -1, -5]),
        "BYEASTER": (0.03, [0, 1, -2, 49]),
        "BYDAY": (0.35, numbered if random.random() < 0.3 else WEEKDAYS),
        "BYHOUR": (0.4, [0, 1, 2, 3, 9, 23]),
        "BYMINUTE": (0.3, [0, 15, 30, 44, 45, 59]),
        "BYSECOND": (0.15, [0, 1, 30]),
        "BYSETPOS": (0.12, [1, 2, 3, -1, -2]),
    }
    for name, (chance, values) in choices.items():
        if random.random() < chance:
            picked = random.sample([str(it) for it in values], random.randint(1, 3))
            parts[name] = ",".join(picked)
    if random.random() < 0.2:
        parts["WKST"] = random.choice(WEEKDAYS)
    if random.random() < 0.1:
        parts["COUNT"] = str(random.randint(1, 200))
    return parts


def instants(wall: datetime, zone: ZoneInfo, follows_clock: bool) -> Iterator[datetime]:
    """Places one of dateutil's times in a zone, as docs/scheduling.md describes."""
    both = sorted({wall.replace(tzinfo=zone, fold=it).astimezone(UTC) for it in (0, 1)})
    shown = [it for it in both if it.astimezone(zone).replace(tzinfo=None) == wall]
    if follows_clock or shown:
        yield from shown if follows_clock else shown[:1]
    else:
        later = wall.replace(second=0) + timedelta(minutes=1)
        yield from instants(later, zone, follows_clock)


def rrule_case(zone: ZoneInfo) -> Case:
    parts, after = rrule_parts(), some_start(zone)
    unit = UNITS.get(parts["FREQ"], 30 * 86400)
    period = unit * int(parts["INTERVAL"])
    follows_clock = "COUNT" not in parts and (
        (period < 3600 and "BYMINUTE" not in parts)
        or (period <= 3600 and "BYHOUR" not in parts)
    )
    start = after.astimezone(zone).replace(tzinfo=None)
    start -= timedelta(seconds=random.randint(-unit, 60 * period))
    start = start.replace(second=0) if random.random() < 0.7 else start
    rule = ";".join(f"{name}={value}" for name, value in parts.items())
    found: set[datetime] = set()
    enough = datetime.max
    for wall in rrulestr(rule, dtstart=start):
        if wall > enough or wall.year > 2099:
            break
        found.update(it for it in instants(wall, zone, follows_clock) if it > after)
        if len(found) >= TIMES:
            enough = min(enough, wall + 2 * HOUR)
    return {
        "rrule": f"DTSTART:{start:%Y%m%dT%H%M%S} {rule}",
        "tz": zone.key,
        "after": text(after),
        "next": [text(time) for time in sorted(found)[:TIMES]],
    }


def give_up(*_: object) -> None:
    raise TimeoutError


def main(kind: str, count: str) -> None:
    """Leaves out rules that never fire, or over which dateutil takes too long."""
    make = {"cron": cron_case, "rrule": rrule_case}[kind]
    zones = ZONES if kind == "cron" else ZONES + ODD_ZONES
    signal.signal(signal.SIGALRM, give_up)
    for seed in range(int(count)):
        random.seed(seed)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            case = make(ZoneInfo(random.choice(zones)))
            signal.setitimer(signal.ITIMER_REAL, 0)
        except (CronSimError, TimeoutError, ValueError):
            continue
        if case["next"]:
            print(json.dumps(case))


if __name__ == "__main__":
    main(*sys.argv[1:])
