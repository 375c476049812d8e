"""Instances come back as pickle would bring them back, whichever way they are encoded."""

import copyreg
import dataclasses
import enum
import pickle
import re
import sys
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import UTC, datetime, time, timedelta
from fractions import Fraction
from pathlib import Path
from types import ModuleType
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from peermr.core.classes import class_names
from peermr.core.plain.values import PICKLE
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


class Stateless(Shown):
    def __getstate__(self):
        return 0

    def __setstate__(self, state):
        self.state = state


Mode = enum.Flag("Mode", "READ WRITE")
Mark = enum.Enum("Mark", {"END": object()})
copyreg.pickle(Registered, lambda _: (str, ("registered",)))
PLAIN = [Row("a", [1]), Point(1, Box(2)), Shown(a=1), Shown(), Land.US, Mode.READ | Mode.WRITE]
OTHERS = [Forgetful(a=1), Reduced(), Registered(), Listed([1]), Noted(1, 2), Slotted(1)]
OTHERS += [ValueError("x"), Shown, len, range(3), Columns((1, 2))]
OTHERS += [Counter("aab"), defaultdict(list, a=[1]), OrderedDict(b=1, a=2), deque([1, 2], 3)]
OTHERS += [time(1, 2, tzinfo=UTC), timedelta.min, timedelta.max, UUID(int=5), Fraction(1, 3), 1j]
OTHERS += [datetime(2020, 10, 25, 2, fold=1), datetime.max.replace(tzinfo=UTC), Path("a"), Land]
OTHERS += [datetime(2020, 10, 25, 2, fold=1, tzinfo=ZoneInfo("Europe/Paris")), re.compile("a")]
OTHERS += [pd.Timestamp(5), pd.Series([0.5]), Stateless(), bytearray(b"a")]
OTHERS += [pickle.PickleBuffer(b"a"), pickle.PickleBuffer(np.arange(6).reshape(2, 3).T)]


@each_half
@pytest.mark.parametrize("value", PLAIN + OTHERS, ids=lambda value: type(value).__name__)
def test_an_instance_comes_back_as_from_pickle(core, value):
    _, [copy] = core.decode_pairs(data := core.encode_pairs([0], [value]))
    assert data[2] != PICKLE
    expected = pickle.loads(pickle.dumps(value, 5))
    assert (type(copy), repr(copy)) == (type(expected), repr(expected))
    assert (class_names[type(value)] is not None) == any(value is plain for plain in PLAIN)


@each_half
def test_an_enum_that_is_pickled_by_name_may_have_any_value(core, monkeypatch):
    # As all are, in the first releases of Python 3.11.
    monkeypatch.setattr(enum.Enum, "__reduce_ex__", lambda mark, _: (getattr, (Mark, mark.name)))
    monkeypatch.setattr(Mark, "__reduce_ex__", enum.Enum.__reduce_ex__)
    assert core.decode_pairs(core.encode_pairs([0], [Mark.END]))[1] == [Mark.END]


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


@each_half
@pytest.mark.parametrize("value", [type(None), ..., [iter([1])], {1: 2}.get, np.add])
def test_what_only_pickle_can_name_comes_back_too(core, value):
    _, [copy] = core.decode_pairs(core.encode_pairs([0], [value]))
    assert type(copy) is type(value)


@each_half
@pytest.mark.parametrize("value", [lambda: 0, threading.Lock(), defaultdict(lambda: 0)])
def test_what_pickle_refuses_is_refused(core, value):
    with pytest.raises(InputError, match="cannot be pickled"):
        core.encode_pairs([0], [(1, value)])


@each_half
def test_a_reduced_object_may_hold_itself(core):
    loop = deque()
    loop.append(loop)
    _, [copy] = core.decode_pairs(core.encode_pairs([0], [loop]))
    assert copy[0] is copy
