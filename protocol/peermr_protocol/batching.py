"""How many quick maps or calls a slot is given at once, by the times measured so far."""

from peermr_protocol import timing


def full_batch_size(seconds_each: float | None) -> int:
    """As many calls as take `BATCH_SECONDS`, or one while their time is unknown."""
    if seconds_each is None:
        return 1
    return _fitting(timing.BATCH_SECONDS, seconds_each)


def batch_size(seconds_each: float | None, waiting: int, slots: int) -> int:
    """How many calls the next batch gets: fewer towards the end, so that slots finish together."""
    share = -(-waiting // (2 * max(slots, 1)))
    shortest = _fitting(timing.SHORTEST_BATCH_SECONDS, seconds_each) if seconds_each else 1
    return max(shortest, min(share, full_batch_size(seconds_each)))


def range_size(seconds_each: float | None, input_bytes: int, share: int, most: int) -> int:
    """How many maps the next range gets: a slot's `share`, if that is neither long nor short.

    Ranges do not shrink as batches do, because their maps gain from sharing a file. Instead they
    are cut when another slot has nothing to do. That also mends a wrong estimate, so maps whose
    time is unknown are taken to be as quick as their input allows.
    """
    if seconds_each is None:
        at_best = timing.QUICKEST_MAP_SECONDS + input_bytes / timing.QUICKEST_MAP_BYTES_PER_SECOND
        return _fitting(timing.SHORTEST_RANGE_SECONDS, at_best, most)
    shortest = _fitting(timing.SHORTEST_RANGE_SECONDS, seconds_each, most)
    return max(shortest, min(share, _fitting(timing.RANGE_SECONDS, seconds_each, most)))


def _fitting(seconds: float, seconds_each: float, most: int = timing.MAX_BATCH_CALLS) -> int:
    return max(1, min(int(seconds / max(seconds_each, 1e-9)), most))
