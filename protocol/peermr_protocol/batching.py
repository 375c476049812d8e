"""How many quick tasks or calls a slot is given at once."""

from peermr_protocol import timing


def full_batch_size(seconds_each: float | None, most: int) -> int:
    """As many as take `BATCH_SECONDS`, or one while their time is unknown."""
    if seconds_each is None:
        return 1
    return max(1, min(int(timing.BATCH_SECONDS / max(seconds_each, 1e-9)), most))


def batch_size(seconds_each: float | None, waiting: int, slots: int, most: int) -> int:
    """Batches shrink towards the end of those `waiting`, so that the slots finish together."""
    return min(full_batch_size(seconds_each, most), -(-waiting // (2 * max(slots, 1))))
