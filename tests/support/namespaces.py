"""The mark for tests that make network namespaces."""

import pytest

from tests.support.network import obstacle

OBSTACLE = obstacle()
needs_namespaces = pytest.mark.skipif(OBSTACLE is not None, reason=str(OBSTACLE))
