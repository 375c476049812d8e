"""Where the pairs of user code enter the engine."""

from cpython.datetime cimport datetime_tzinfo
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE

from peermr.core.compiled.items cimport keyed
from peermr.core.compiled.memory cimport Arena, Span, release
from peermr.core.compiled.objects cimport PyUnicode_GET_LENGTH
from peermr.core.compiled.values cimport put_value, take_value

import datetime as datetimes

from peermr.core import rules
from peermr.core.pairs import as_pair, as_pairs, check_returned
from peermr.core.subclasses import as_yielded


cdef extern from "Python.h":
    """
    #define sender_of(iterator) \\
        (PyGen_CheckExact(iterator) ? PyGen_Type.tp_as_async->am_send : PyIter_Send)
    """
    ctypedef int (*Sender "sendfunc")(object iterator, object sent, PyObject** result) except -1
    Sender sender_of(object iterator) noexcept  # a generator's own spares a call for each pair
    bint PyGen_CheckExact(object item) noexcept
    enum: PYGEN_RETURN


cdef object date = datetimes.date, datetime = datetimes.datetime
cdef int MAX_SIMPLE_DEPTH = rules.MAX_SIMPLE_DEPTH
cdef Py_ssize_t MAX_TREE_BYTES = rules.MAX_TREE_BYTES


cdef class Intake:
    def map(self, function, calls):
        for arguments in calls:
            result = function(*arguments)
            arguments = None  # so that `zip` may use the tuple again
            self.add_pairs(result)
            result = None

    def feed(self, result):
        self.add_pairs(result)

    cdef int add_pairs(self, result) except -1:
        if PyGen_CheckExact(result):
            return add_each(self, result)
        if type(result) is list or type(result) is tuple:
            for pair in result:
                add_pair(self, pair)
        elif type(result) is keyed:  # this spares a tuple for each pair
            while (<keyed>result).advance():
                add_unless_busy(self, (<keyed>result).key, (<keyed>result).value)
        elif result is not None:
            if type(result) is not self.usual_kind:
                self.usual_kind = as_pairs(result).__class__
            add_each(self, iter(result))
        return 0

    cdef int add_guarded(self, key, value) except -1:
        return add_unless_busy(self, key, value)

    cdef int add(self, key, value) except -1:
        raise NotImplementedError


cdef inline int add_each(Intake intake, iterator) except -1:
    """Unlike a `for` loop, this sees what a generator returns."""
    cdef Sender send = sender_of(iterator)
    cdef PyObject* sent
    cdef int state
    while True:
        state = send(iterator, None, &sent)
        pair = <object>sent
        Py_DECREF(pair)  # `pair` holds a reference of its own
        if state == PYGEN_RETURN:
            break
        add_pair(intake, pair)
        pair = None  # so that `zip` and a dict's items may use the tuple again
    if pair is not None:
        check_returned(pair)
    return 0


cdef inline int add_pair(Intake intake, pair) except -1:
    if type(pair) is not tuple or PyTuple_GET_SIZE(pair) != 2:
        is_pair = isinstance(pair, (tuple, list)) and len(pair) == 2
        pair = (pair[0], pair[1]) if is_pair else as_pair(pair)
    return add_unless_busy(
        intake, <object>PyTuple_GET_ITEM(pair, 0), <object>PyTuple_GET_ITEM(pair, 1)
    )


cdef inline int add_unless_busy(Intake intake, key, value) except -1:
    if intake.busy:
        raise rules.in_use("a task's pairs")
    intake.pairs += 1
    if intake.pairs % 1024 == 0:  # Ctrl-C must also stop pairs that no Python code makes
        PyErr_CheckSignals()
    intake.busy = True
    try:
        return intake.add(key, value)
    finally:
        intake.busy = False


cdef class PairBatcher(Intake):
    cdef object sink
    cdef bint shuffled
    cdef list keys, values
    cdef Py_ssize_t weight, most_pairs, most_bytes
    cdef readonly Py_ssize_t taken_bytes
    cdef Arena copied

    def __cinit__(self, sink, bint shuffled):
        self.sink, self.shuffled = sink, shuffled
        self.most_pairs, self.most_bytes = rules.BATCH_PAIRS, rules.BATCH_BYTES
        self.clear()

    def __dealloc__(self):
        release(&self.copied)

    cpdef flush(self):
        keys, values = self.keys, self.values
        self.clear()
        if keys:
            self.sink(keys, values)

    def pass_to(self, Intake other not None):
        cdef list keys = self.keys, values = self.values
        self.clear()
        for index in range(len(keys)):
            other.add_guarded(keys[index], values[index])

    cpdef clear(self):
        self.keys, self.values, self.weight = [], [], 0

    cdef int add(self, key, value) except -1:
        cdef Py_ssize_t weight = weigh_immutable(key), value_weight = weigh_immutable(value)
        if weight < 0 and self.shuffled:
            key, weight = as_yielded(key), 0
        elif weight < 0:
            key = self.copy(key, &weight)
        if value_weight < 0:
            value = self.copy(value, &value_weight)
        self.keys.append(key)
        self.values.append(value)
        self.weight += weight + value_weight
        self.taken_bytes += weight + value_weight
        if len(self.keys) >= self.most_pairs or self.weight >= self.most_bytes:
            self.flush()
        return 0

    cdef copy(self, item, Py_ssize_t* weight):
        weight[0] = 0
        copied = simple_copy(item, 0, weight)
        if copied is not None:
            return copied
        self.copied.size = 0
        put_value(&self.copied, item)
        weight[0] = self.copied.size
        cdef Span data = Span(self.copied.data, self.copied.size)
        item = take_value(&data)
        if weight[0] > self.most_bytes:
            release(&self.copied)
        return item


cdef simple_copy(item, int depth, Py_ssize_t* weight):
    """Adds to the weight. None unless it is a small dict, list or tuple of scalars and of those."""
    cdef Py_ssize_t index, name_weight
    if depth == MAX_SIMPLE_DEPTH:
        return None
    weight[0] += 8
    if type(item) is dict:
        copied = (<dict>item).copy()
        for name, member in (<dict>copied).items():
            name_weight = weigh_scalar(name)
            weight[0] += name_weight
            if name_weight < 0:
                return None
            if not add_weight(member, weight):
                member = simple_copy(member, depth + 1, weight)
                if member is None:
                    return None
                (<dict>copied)[name] = member
    elif type(item) is list or type(item) is tuple:
        copied = list(item)
        for index in range(len(<list>copied)):
            member = (<list>copied)[index]
            if not add_weight(member, weight):
                member = simple_copy(member, depth + 1, weight)
                if member is None:
                    return None
                (<list>copied)[index] = member
    else:
        return None
    if weight[0] > MAX_TREE_BYTES:
        return None
    return tuple(<list>copied) if type(item) is tuple else copied


cdef inline bint add_weight(item, Py_ssize_t* weight) except -1:
    """False if it is no scalar. Even an empty string weighs something, which bounds the work."""
    cdef Py_ssize_t more = weigh_scalar(item)
    weight[0] += more + 1
    return more >= 0


cdef inline Py_ssize_t weigh_immutable(item) except -2:
    """For a number, a string, a date or a flat tuple of those, which need no copy; otherwise -1."""
    cdef Py_ssize_t weight, total = 0
    if type(item) is not tuple:
        return weigh_scalar(item)
    for each in <tuple>item:
        weight = weigh_scalar(each)
        if weight < 0:
            return -1
        total += weight
    return total


cdef inline Py_ssize_t weigh_scalar(item) except -2:
    if type(item) is str:
        return PyUnicode_GET_LENGTH(item)
    if item is None or type(item) is int or type(item) is float or type(item) is bool:
        return 8
    if type(item) is date or (type(item) is datetime and datetime_tzinfo(item) is None):
        return 8
    return len(<bytes>item) if type(item) is bytes else -1
