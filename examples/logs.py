"""Clean a site's logs, join pages and users, number the sessions, and write Parquet by country.

python examples/logs.py examples/data/site sessions.parquet
"""

import argparse
from pathlib import Path

import peermr

IDLE_SECONDS = 30 * 60


def sessionise(user, events):
    session, last = 0, None
    for event in events:
        session += last is None or event["time"] - last["time"] > IDLE_SECONDS
        yield (last := event) | {"session": session}


def write_sessions(cluster, site, output, **options):
    events = cluster.read(site / "events", where=lambda part: part["date"] >= "2026-03")
    events = events.filter(lambda event: event.get("time") and event["status"] < 400)
    events = events.join(cluster.read(site / "pages.csv", types={"cents": int}), on="page")
    events = events.join(cluster.read(site / "users.csv"), on="user", how="left")
    sessions = events.group_by("user", order_by="time").map_groups(sessionise)
    return sessions.write(output, partition_by="country", **options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("site", type=Path, help="holds events/date=.../, pages.csv and users.csv")
    parser.add_argument("output")
    parser.add_argument("--cluster", help="a node's address; by default, a cluster of its own")
    arguments = parser.parse_args()
    with peermr.connect(arguments.cluster) as cluster:
        write_sessions(cluster, arguments.site, arguments.output)
