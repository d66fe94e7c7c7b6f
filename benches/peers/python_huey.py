"""Python's huey as a peer. benches/src/peers.rs describes the command line."""

import multiprocessing
import os
import signal
import sys
import time

import huey

verb, url, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
scheme, path = url.split("://")
first = multiprocessing.Value("d", 0.0)
total = multiprocessing.Value("q", 0)


def connect() -> huey.Huey:
    if scheme == "redis":
        return huey.RedisHuey(url=url)
    if scheme == "postgres":
        return huey.PostgresHuey(dsn=url)
    if scheme == "sqlite":
        return huey.SqliteHuey(filename=path, fsync=True, timeout=60)
    return huey.FileHuey("peer", path=path)


queue = connect()


@queue.task()
def no_op(n: int, sent: int) -> None:
    with total.get_lock():
        first.value = first.value or time.time()
        total.value += n
    if n == 0:
        print("latency", time.time_ns() // 1000 - sent, flush=True)


def work() -> None:
    workers = 4 if scheme in ("redis", "postgres") else 2
    consumer = queue.create_consumer(
        workers=workers, worker_type="process", initial_delay=0.01, max_delay=0.01
    )
    consumer.start()
    signal.signal(signal.SIGTERM, stop)
    print("ready", flush=True)
    # It takes a task out before running it, so there is nothing to acknowledge.
    parent = os.getppid()
    while verb == "work" or total.value < count * (count + 1) // 2:
        time.sleep(0.005)
        if os.getppid() != parent:
            break
    print(f"sum {total.value}\nseconds {time.time() - first.value}", flush=True)


def stop(*_: object) -> None:
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(0)


started = time.time()
if verb in ("bulk", "single"):
    no_op.map((n, n) for n in range(1, count + 1))
    print("seconds", time.time() - started)
elif verb == "ping":
    for n in range(count):
        no_op(0, time.time_ns() // 1000)
        time.sleep((10 + n * 7 % 23) / 1000)
else:
    work()
    stop()
