"""A reducer that only passes its pairs on, whose text the core may write without decoding them."""

import pytest

from peermr import Job
from tests.support.engine import each, run

PLAIN = [("a", "x"), ("b", None), ("b", 7), ("é", "y\tz")]


def passed_on(key, values):
    yield from ((key, value) for value in values)


def hook():
    yield None, "from a hook"


@pytest.mark.parametrize("odd", [("c", "two\nlines"), ("b", [1]), ("c", '"quoted"'), (None, 1)])
@pytest.mark.parametrize("hooks", [{}, {"reducer_init": hook}, {"reducer_final": hook}])
def test_its_part_is_that_of_any_other_reducer(odd, hooks):
    def made_by(reducer):
        job = Job(mapper=lambda *_: [*PLAIN, odd], reducer=reducer, **hooks)
        ran = run(job, [(0, 0)], reducers=1, output_format="text")
        return ran.contents, [(part.records, part.layout) for part in ran.verdict.parts]

    assert made_by(each) == made_by(passed_on)
    assert b"a\tx\nb\nb\t7\n" in made_by(each)[0][0]
