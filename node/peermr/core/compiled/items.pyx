"""The loops that call a dataset's functions for each item, and those that make rows columns."""

cimport cython
from cpython.dict cimport PyDict_Next
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF
from libc.stdint cimport INT32_MAX, int32_t, int64_t
from libc.string cimport memset

from peermr.core.compiled.memory cimport Arena, Span, bytes_of, extend, put, release
from peermr.core.compiled.objects cimport utf8_of

import datetime as datetimes
from types import AsyncGeneratorType, CoroutineType

from peermr.core import rules
from peermr.core.pairs import items_in, snapshot_object


cdef extern from "Python.h":
    """
    #define raise_pending() (-1)
    """
    bint PyGen_CheckExact(object item) noexcept
    PyObject* PyObject_CallOneArg(object function, object argument) noexcept
    int raise_pending() except -1


cdef object END = object(), NO_ITEMS = iter(())
cdef object date = datetimes.date, datetime = datetimes.datetime
cdef object coroutine = CoroutineType, async_generator = AsyncGeneratorType
cdef int MAX_SIMPLE_DEPTH = rules.MAX_SIMPLE_DEPTH
cdef Py_ssize_t MAX_TREE_BYTES = rules.MAX_TREE_BYTES


cdef inline called(function, item, on_error):
    """The result, or END if the item is left out. A `try` would add a fifth to a quick call."""
    cdef PyObject* made = PyObject_CallOneArg(function, item)
    if made != NULL:
        result = <object>made
        Py_DECREF(result)  # `result` holds a reference of its own
        return result
    try:
        raise_pending()
    except (Exception, SystemExit) as error:
        on_error(error, item)
    return END


cdef class Calls:
    cdef object function, items, on_error, on_async

    def __cinit__(self, function, items, on_error, on_async):
        self.function, self.items = function, iter(items)
        self.on_error, self.on_async = on_error, on_async

    def __iter__(self):
        return self

    cdef int end_at(self, item, result) except -1:
        self.items = NO_ITEMS
        self.on_async(item, result)
        return 0


@cython.final
cdef class mapped(Calls):
    def __next__(self):
        while True:
            item = next(self.items, END)
            if item is END:
                raise StopIteration
            result = called(self.function, item, self.on_error)
            if result is END:
                continue
            if type(result) is not coroutine:
                return result
            self.end_at(item, result)


@cython.final
cdef class filtered(Calls):
    def __next__(self):
        while True:
            item = next(self.items, END)
            if item is END:
                raise StopIteration
            result = called(self.function, item, self.on_error)
            if result is True:
                return item
            if result is False or result is END:
                continue
            if type(result) is coroutine:
                self.end_at(item, result)
                continue
            try:
                if result:
                    return item
            except (Exception, SystemExit) as error:
                self.on_error(error, item)


@cython.final
cdef class flattened(Calls):
    cdef object item, rest  # `rest` iterates over what was made of `item`, unless that is a list
    cdef list made
    cdef Py_ssize_t place

    def __next__(self):
        while True:
            if self.made is not None:
                if self.place < len(self.made):
                    self.place += 1
                    return self.made[self.place - 1]
                self.made = None
            elif self.rest is not None:
                try:
                    each = next(self.rest, END)
                except (Exception, SystemExit) as error:
                    each = END
                    self.on_error(error, self.item)
                if each is not END:
                    return each
                self.rest = None
            self.item = next(self.items, END)
            if self.item is END:
                raise StopIteration
            self.call()

    cdef int call(self) except -1:
        result = called(self.function, self.item, self.on_error)
        if type(result) is list:
            self.made, self.place = <list>result, 0
        if type(result) is list or result is END:
            return 0
        if type(result) is coroutine or type(result) is async_generator:
            return self.end_at(self.item, result)
        cdef bint is_usual = PyGen_CheckExact(result) or type(result) is tuple
        try:
            self.rest = iter(result if is_usual else items_in(result))
        except (Exception, SystemExit) as error:
            self.on_error(error, self.item)
        return 0


cdef class keyed:
    def __cinit__(self, function, items, on_error, value=...):
        self.function, self.items = function, iter(items)
        self.on_error, self.given = on_error, value

    def __iter__(self):
        return self

    def __next__(self):
        if not self.advance():
            raise StopIteration
        return self.key, self.value

    cdef bint advance(self) except -1:
        self.key = self.value = None
        while True:
            item = next(self.items, END)
            if item is END:
                return False
            self.key = item if self.function is None else called(self.function, item, self.on_error)
            if self.key is END:
                continue
            self.value = item if self.given is ... else self.given
            return True


def take_items(items, Py_ssize_t most, Py_ssize_t most_bytes):
    cdef list taken = []
    cdef Py_ssize_t weight = 0, more
    for item in items:
        more = 0
        taken.append(snapshot(item, 0, &more))
        weight += more
        if len(taken) >= most or weight >= most_bytes:
            break
    return taken, weight


cdef snapshot(item, int depth, Py_ssize_t* weight):
    cdef Py_ssize_t index
    weight[0] += 8
    if type(item) is str or type(item) is bytes:
        weight[0] += len(item)
        return item
    if item is None or type(item) is int or type(item) is float or type(item) is bool:
        return item
    if type(item) is date or type(item) is datetime:
        return item
    if type(item) is not dict and type(item) is not list and type(item) is not tuple:
        item, size = snapshot_object(item)
        weight[0] += <Py_ssize_t>size
        return item
    if depth == MAX_SIMPLE_DEPTH or weight[0] > MAX_TREE_BYTES:
        weight[0] += 8 * len(item)
        return item
    if type(item) is dict:
        copied = (<dict>item).copy()
        for name, member in (<dict>copied).items():
            own = snapshot(member, depth + 1, weight)
            if own is not member:
                (<dict>copied)[name] = own
        return copied
    copied = list(item)
    for index in range(len(<list>copied)):
        (<list>copied)[index] = snapshot((<list>copied)[index], depth + 1, weight)
    return tuple(<list>copied) if type(item) is tuple else copied


def kept_mask(list rows not None, list kept not None, list names not None, list columns not None):
    cdef Py_ssize_t row, column, position, found = 0
    cdef PyObject* name
    cdef PyObject* cell
    cdef bytearray mask = bytearray(len(rows))
    cdef bint is_unchanged = True
    for row in range(len(rows)):
        if found == len(kept) or rows[row] is not kept[found]:
            continue
        item, mask[row] = <dict?>kept[found], 1
        found += 1
        is_unchanged = is_unchanged and len(item) == len(names)
        position = column = 0
        while is_unchanged and PyDict_Next(item, &position, &name, &cell):
            is_unchanged = <object>name is names[column] and <object>cell is columns[column][row]
            column += 1
    return bytes(mask), is_unchanged


def transposed(list rows not None):
    cdef Py_ssize_t row, column, position, count = len(rows)
    cdef PyObject* name
    cdef PyObject* cell
    if not count or type(rows[0]) is not dict:
        return None
    cdef list names = list(<dict>rows[0]), columns = []
    for each in names:
        if type(each) is not str:
            return None
        columns.append([None] * count)
    for row in range(min(count, len(rows))):
        item = rows[row]
        if type(item) is not dict or len(<dict>item) != len(names):
            return None
        position = column = 0
        while PyDict_Next(item, &position, &name, &cell):
            if <object>name is not names[column] and (
                type(<object>name) is not str or <str>name != <str>names[column]
            ):
                return None
            (<list>columns[column])[row] = <object>cell
            column += 1
    return dict(zip(names, columns))


def laid_out(list cells not None):
    cdef Arena present = Arena(NULL, 0, 0), offsets = Arena(NULL, 0, 0), data = Arena(NULL, 0, 0)
    cdef Py_ssize_t row, nulls = 0, count = len(cells)
    cdef int32_t end = 0
    cdef int64_t whole
    cdef double real
    cdef Span text
    kind = None
    for cell in cells:
        if cell is not None:
            kind = type(cell)
            break
    if kind is not int and kind is not float and kind is not str:
        return None
    try:
        memset(extend(&present, count // 8 + 1), 0, count // 8 + 1)
        put(&offsets, &end, 4)
        for row in range(count):
            cell = cells[row]
            if cell is None:
                nulls += 1
            elif type(cell) is kind:
                present.data[row >> 3] |= 1 << (row & 7)
            else:
                return None
            if kind is int:
                whole = 0 if cell is None else cell
                put(&data, &whole, 8)
            elif kind is float:
                real = 0.0 if cell is None else cell
                put(&data, &real, 8)
            else:
                if cell is not None:
                    _owner = utf8_of(cell, &text, NULL)
                    if data.size + text.size > INT32_MAX:
                        return None
                    put(&data, text.data, text.size)
                end = <int32_t>data.size
                put(&offsets, &end, 4)
        buffers = [bytes_of(Span(present.data, present.size)) if nulls else None]
        if kind is str:
            buffers.append(bytes_of(Span(offsets.data, offsets.size)))
        buffers.append(bytes_of(Span(data.data, data.size)))
        return kind, buffers
    except (OverflowError, UnicodeEncodeError):
        return None
    finally:
        release(&present)
        release(&offsets)
        release(&data)
