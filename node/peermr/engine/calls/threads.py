"""joblib's `inner_max_num_threads`. Without it, a worker's libraries have one for each core."""

from collections.abc import Callable
from typing import Any


def with_threads(count: int, function: Callable[[], Any]) -> Any:
    """A warm worker has imported its libraries, so it is too late for their variables."""
    from threadpoolctl import threadpool_limits

    with threadpool_limits(count):
        return function()
