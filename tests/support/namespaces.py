"""The mark for tests that make network namespaces."""

import pytest

from tests.support.isolation import isolate

OBSTACLE = isolate()
needs_namespaces = pytest.mark.skipif(OBSTACLE is not None, reason=str(OBSTACLE))
