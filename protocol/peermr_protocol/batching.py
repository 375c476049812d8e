"""How many quick maps or calls a slot is given at once, by the times measured so far."""

from peermr_protocol import timing


def full_batch_size(seconds_each: float | None, most: int) -> int:
    """As many as take `BATCH_SECONDS`, or one while their time is unknown."""
    if seconds_each is None:
        return 1
    return _fitting(timing.BATCH_SECONDS, seconds_each, most)


def batch_size(seconds_each: float | None, waiting: int, slots: int, most: int) -> int:
    """Batches shrink towards the end of those `waiting`, so that the slots finish together."""
    return min(full_batch_size(seconds_each, most), -(-waiting // (2 * max(slots, 1))))


def range_size(seconds_each: float | None, input_bytes: int, share: int, most: int) -> int:
    """A slot's `share` of the maps that are left, unless that is too much or too little work.

    Ranges do not shrink as batches do, because their maps gain from sharing a file. Instead they
    are cut when another slot has nothing to do. That also mends a wrong estimate, so maps whose
    time is unknown are taken to be as quick as their input allows.
    """
    if seconds_each is None:
        at_best = timing.QUICKEST_MAP_SECONDS + input_bytes / timing.QUICKEST_MAP_BYTES_PER_SECOND
        return _fitting(timing.SHORTEST_RANGE_SECONDS, at_best, most)
    shortest = _fitting(timing.SHORTEST_RANGE_SECONDS, seconds_each, most)
    return max(shortest, min(share, _fitting(timing.RANGE_SECONDS, seconds_each, most)))


def _fitting(seconds: float, seconds_each: float, most: int) -> int:
    return max(1, min(int(seconds / max(seconds_each, 1e-9)), most))
