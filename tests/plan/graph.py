"""A job whose steps form no chain: three read files, one is a union, and the last is a join.

Only datasets give users such a plan, so `planned_as_a_graph` puts the steps' inputs into it.
"""

import random
from collections import defaultdict

from msgspec import structs

import peermr
from peermr.client import planning
from peermr.plan.division import divide
from peermr.plan.plans import StepInput
from tests.support.command import write

JOB = """
import os, time, peermr
from peermr import Step

def pair(_, line):
    yield tuple(line.split())

def first(user, names):
    yield user, next(iter(names))

def total(user, amounts):
    yield user, sum(map(int, amounts))

def either(key, value):
    is_late = peermr.task().input_name == "late"
    yield (value.split()[0], int(value.split()[1])) if is_late else (key, value)

def start_join():
    global rate
    rate, gate = None, peermr.task().params.get("gate")
    if gate and peermr.task().index >= 2:
        open(gate + ".reached", "w").close()
        while not os.path.exists(gate):
            time.sleep(0.01)

def tagged(key, value):
    global rate
    side = peermr.task().input_name
    if side == "rate":
        rate = int(value)
    else:
        yield key, (side, value if side == "names" else value * rate)

def join(user, values):
    (side, name), *amounts = values
    assert side == "names" and all(side == "amounts" for side, _ in amounts)
    yield user, [name, *(amount for _, amount in amounts)]

STEPS = [
    Step(mapper=pair, reducer=first, reducers=2),
    Step(mapper=pair, reducer=total, reducers=3),
    Step(mapper=either),
    Step(
        mapper=tagged,
        mapper_init=start_join,
        mapper_final=lambda: None,
        reducer=join,
        total_order=True,
        reducers=3,
    ),
]
"""
INPUTS = [
    (StepInput(name="users"),),
    (StepInput(name="orders"),),
    (StepInput(1), StepInput(name="late")),
    (StepInput(name="rate", whole=True), StepInput(0, "names"), StepInput(2, "amounts")),
]
RATE = 3


def planned_as_a_graph(monkeypatch):
    def dividing(plan, *arguments, **options):
        steps = zip(plan.steps, INPUTS, strict=True)
        steps = tuple(structs.replace(step, inputs=inputs) for step, inputs in steps)
        return divide(structs.replace(plan, steps=steps), *arguments, **options)

    monkeypatch.setattr(planning, "divide", dividing)


class Shop:
    """The job and its inputs in a folder, and the pairs that it must give."""

    def __init__(self, folder):
        chance, users = random.Random(str(folder)), [f"u{n:03}" for n in range(200)]
        orders, late = (
            [(chance.choice(users), chance.randrange(100)) for _ in range(count)]
            for count in (900, 60)
        )
        tables = {"users": [(user, user.upper()) for user in users], "orders": orders, "late": late}
        texts = {name: "".join(f"{a} {b}\n" for a, b in rows) for name, rows in tables.items()}
        self.job = write(folder / "shop.py", JOB)
        self.inputs = [
            peermr.Input(write(folder / f"{name}.txt", text), name)
            for name, text in (texts | {"rate": f"{RATE}\n"}).items()
        ]
        self.records = sum(map(len, tables.values()))
        totals, amounts = defaultdict(int), defaultdict(list)
        for user, amount in orders:
            totals[user] += amount
        for user, amount in [*totals.items(), *late]:
            amounts[user].append(amount * RATE)
        self.pairs = [(user, [user.upper(), *amounts[user]]) for user in users]
