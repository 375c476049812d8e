"""joblib's `inner_max_num_threads`. Without it, a worker's libraries have one for each core."""

from collections.abc import Callable
from typing import Any


def with_threads(count: int, function: Callable[[], Any]) -> Any:
    """Call it with that many threads in libraries, which have long read their variables."""
    from threadpoolctl import threadpool_limits

    with threadpool_limits(count):
        return function()
