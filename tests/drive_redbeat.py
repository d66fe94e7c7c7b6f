"""Drives the real celery-redbeat for the tests. Arguments: URL PREFIX create|count|beat NAME."""

import sys

from celery import Celery
from celery.schedules import schedule
from redbeat import RedBeatSchedulerEntry


def main(url: str, prefix: str, action: str, name: str) -> None:
    """Creates an entry, prints its run count, or runs a Celery beat."""
    app = Celery(broker="memory://")
    app.conf.update(redbeat_redis_url=url, redbeat_key_prefix=prefix)
    if action == "create":
        RedBeatSchedulerEntry(
            name, "tasks.ticked", schedule(1), args=[name], app=app
        ).save()
    elif action == "count":
        entry = RedBeatSchedulerEntry.from_key(prefix + name, app=app)
        print(entry.total_run_count, entry.last_run_at.year)
    else:
        app.start(
            ["beat", "-S", "redbeat.RedBeatScheduler", "--max-interval=1", "-l", "info"]
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
