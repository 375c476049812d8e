"""Whether keys repeat often enough to be worth combining in a hash table."""

_LEAST_KEYS = 8192
_MANY_KEYS = 1 << 19  # a hash table of so many has left the processor's cache
_PASSED_ROWS = 1 << 21


class KeyRepeats:
    def __init__(self) -> None:
        self._rows = self._keys = self._to_pass = 0

    def passes(self, rows: int) -> bool:
        """Whether these rows go as they are. After many have, combining is tried again."""
        self._to_pass -= rows
        return self._to_pass + rows > 0

    def are_seldom(self, rows: int, new_keys: int) -> bool:
        """Count rows that have been combined. If it is true, the next ones pass."""
        self._rows, self._keys = self._rows + rows, self._keys + new_keys
        # About so many rows repeat a key, where the keys are drawn evenly from many.
        usual = min(self._keys**2 // (2 * _MANY_KEYS), self._keys)
        if self._keys < _LEAST_KEYS or self._rows - self._keys >= usual:
            return False
        self._rows, self._keys, self._to_pass = 0, 0, _PASSED_ROWS
        return True
