"""What the scenario tests ask of a world."""

from collections import Counter


def outcome(world, job, within_seconds=120.0):
    world.run_until(lambda: job.client.outcome, within_seconds)
    return job.client.outcome


def started(world, kind=None, **fields):
    return _select(world.referee.started, kind, **fields)


def finished(world, kind=None, **fields):
    return _select(world.referee.finished, kind, **fields)


def _select(sightings, kind, **fields):
    wanted = fields | ({"kind": kind} if kind else {})
    return [s for s in sightings if all(getattr(s.attempt, f) == v for f, v in wanted.items())]


def repeated(sightings):
    """The tasks that were seen more than once."""
    runs = Counter((sighting.attempt.job, sighting.attempt.task) for sighting in sightings)
    return sorted(task for (_, task), count in runs.items() if count > 1)


def running(world, job):
    machines = (machine for machine in world.machines if machine.process.alive)
    return sum(a.job == job.id for machine in machines for a in machine.worker.running.values())


def roles(world):
    """The coordinator, and then the other machines."""
    (coordinator,) = world.coordinators
    return coordinator, *(machine for machine in world.machines if machine is not coordinator)


def first_try_of(task, mishap):
    return lambda machine, attempt: mishap if (attempt.task, attempt.number) == (task, 0) else None


def every_try_of(task, mishap):
    return lambda machine, attempt: mishap if attempt.task == task else None
