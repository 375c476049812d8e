"""Instances come back as pickle would bring them back, whichever way they are encoded."""

import copyreg
import dataclasses
import enum
import pickle
import sys
from types import ModuleType
from typing import NamedTuple

import pytest

from peermr.core.classes import class_names
from peermr.errors import InputError
from peermr.job.definition import Job
from tests.core.halves import Box, Land, Point, each_half
from tests.support.engine import each, run


class Row(NamedTuple):
    name: str
    tags: list = ()


class Shown:
    def __init__(self, **fields):
        vars(self).update(fields)

    def __repr__(self):
        return f"{type(self).__qualname__}{vars(self)}"


class Forgetful(Shown):
    def __getstate__(self):
        return {"kept": 1}


class Reduced(Shown):
    def __reduce__(self):
        return str, ("reduced",)


class Registered(Shown):
    pass


class Listed(list):
    pass


class Columns(tuple):
    __slots__ = ()
    _fields = ("a", "b")


class Noted(Point):
    pass


@dataclasses.dataclass(slots=True)
class Slotted:
    number: int


Mode = enum.Flag("Mode", "READ WRITE")
copyreg.pickle(Registered, lambda _: (str, ("registered",)))
PLAIN = [Row("a", [1]), Point(1, Box(2)), Shown(a=1), Shown(), Land.US, Mode.READ | Mode.WRITE]
OTHERS = [Forgetful(a=1), Reduced(), Registered(), Listed([1]), Noted(1, 2), Slotted(1)]
OTHERS += [ValueError("x"), Shown, len, range(3), Columns((1, 2))]


@each_half
@pytest.mark.parametrize("value", PLAIN + OTHERS, ids=lambda value: type(value).__name__)
def test_an_instance_comes_back_as_from_pickle(core, value):
    _, [copy] = core.decode_pairs(core.encode_pairs([0], [value]))
    expected = pickle.loads(pickle.dumps(value))
    assert (type(copy), repr(copy)) == (type(expected), repr(expected))
    assert (class_names[type(value)] is not None) == any(value is plain for plain in PLAIN)


@each_half
def test_an_instance_may_refer_to_itself(core):
    loop = Shown()
    loop.self = [loop]
    _, [copy] = core.decode_pairs(core.encode_pairs([0], [loop]))
    assert copy.self[0] is copy


@each_half
def test_a_class_that_cannot_be_found_again_is_refused_at_once(core):
    class Local:
        pass

    with pytest.raises(InputError, match="cannot be pickled"):
        core.encode_pairs([0], [Local()])


def test_two_jobs_may_have_classes_of_one_name(monkeypatch):
    for _ in range(2):
        module = ModuleType("same_name")
        exec("class Item: pass", vars(module))
        monkeypatch.setitem(sys.modules, "same_name", module)
        job = Job(mapper=lambda *_, kind=module.Item: [(0, kind())], reducer=each)
        [(_, item)] = run(job, "x").pairs
        assert type(item) is module.Item
