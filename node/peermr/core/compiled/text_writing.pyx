"""Batches of plain pairs as lines of UTF-8. plain/text_writing.py has the rules."""

from cpython.conversion cimport PyOS_double_to_string
from cpython.mem cimport PyMem_Free
from libc.math cimport fabs, isfinite
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memchr, strlen

from peermr.core.compiled cimport keys as key_tags, values as value_tags
from peermr.core.compiled.arrays cimport may_be_numpys, plain_numbers
from peermr.core.compiled.memory cimport (
    bytes_of,
    has_below,
    is_ascii,
    put,
    put_byte,
    release,
    span_of,
    take,
    take_sized,
)
from peermr.core.compiled.objects cimport as_int64, utf8_of
from peermr.core.compiled.values cimport read_int

import datetime as datetimes
import decimal
import json

import msgspec

from peermr.core.plain import text_writing as rules
from peermr.core.plain.text_writing import NotPlain, check_lengths


cdef extern from "Python.h":
    const int Py_DTSF_ADD_DOT_0


# As C variables, these need not be looked up for each item.
cdef object Decimal = decimal.Decimal, date = datetimes.date, datetime = datetimes.datetime
cdef object encode_json = msgspec.json.encode
cdef int MAX_DEPTH = rules.MAX_DEPTH
cdef tuple JSON_ESCAPES = tuple([json.dumps(chr(code))[1:-1].encode() for code in range(128)])


def text_lines(list keys not None, list values not None):
    cdef bint has_keys = has_items(keys)
    cdef bint has_values = not has_keys or has_items(values)
    return TextLines(has_keys, has_values).join(keys, values)


def jsonl_lines(list keys not None, list values not None, bint keyless):
    return JsonLines(keyless).join(keys, values)


def csv_lines(list keys not None, list values not None, key_shape, value_shape, odd_cell=None):
    return CsvLines(key_shape, value_shape, odd_cell).join(keys, values)


cdef bint has_items(list column) noexcept:
    for item in column:
        if item is not None:
            return True
    return False


cdef class LineJoiner:
    cdef Arena out

    def __dealloc__(self):
        release(&self.out)

    def join(self, list keys, list values):
        cdef Py_ssize_t i
        check_lengths(keys, values)
        try:
            for i in range(len(keys)):
                self.put_pair(keys[i], values[i])
                put_byte(&self.out, c'\n')
        except ValueError:
            return None
        return bytes_of(Span(self.out.data, self.out.size))

    cdef int put_pair(self, key, value) except -1:
        raise NotImplementedError


cdef class TextLines(LineJoiner):
    cdef bint has_keys, has_values

    def __init__(self, has_keys, has_values):
        self.has_keys, self.has_values = has_keys, has_values

    cdef int put_pair(self, key, value) except -1:
        if self.has_keys:
            self.put_field(key, self.has_values)
        if self.has_keys and self.has_values:
            put_byte(&self.out, c'\t')
        if self.has_values:
            self.put_field(value, False)
        return 0

    cdef int put_field(self, item, bint before_tab) except -1:
        if item is None:
            raise NotPlain
        if type(item) is not str:
            return put_json(&self.out, item, 0)
        cdef Span text
        _owner = utf8_of(item, &text, NULL)
        if not fits_a_line(text, before_tab):
            raise NotPlain
        return put(&self.out, text.data, text.size)


cdef inline bint fits_a_line(Span text, bint before_tab) noexcept:
    if text.size and text.data[0] == c'"':
        return False
    if not has_below(text, c'\r' + 1):
        return True
    return not (holds(text, c'\n') or holds(text, c'\r') or (before_tab and holds(text, c'\t')))


cdef bint put_line(Arena* out, Span key, Span value) except -1:
    """The line of an encoded pair: see `Merger.lines`. If False, a part of it may be written."""
    cdef int64_t number
    cdef bint is_alone = value.size == 1 and value.data[0] == value_tags.NONE
    if key.size < 2 or key.data[0] != key_tags.STR:
        return False
    key = Span(key.data + 1, key.size - 2)
    if not (is_utf8(key) and fits_a_line(key, not is_alone)):
        return False
    put(out, key.data, key.size)
    if not is_alone:
        put_byte(out, c'\t')
        if not read_int(value, &number):
            return put_text_line(out, value)
        put_digits(out, number)
    put_byte(out, c'\n')
    return True


cdef bint put_text_line(Arena* out, Span value) except -1:
    """An encoded str, and the line's end. False for any other value."""
    cdef Span text
    if take(&value, 1)[0] != value_tags.STR:
        return False
    take_sized(&value, &text)
    if not (is_utf8(text) and fits_a_line(text, False)):
        return False
    put(out, text.data, text.size)
    put_byte(out, c'\n')
    return True


cdef inline bint is_utf8(Span text) noexcept:
    """For encoded text, in which a surrogate starts at 0xED 0xA0, and 0xFF follows a key's zero."""
    cdef size_t at
    for at in range(0 if is_ascii(text) else text.size):
        if text.data[at] == 0xFF:
            return False
        if at and text.data[at - 1] == 0xED and text.data[at] >= 0xA0:
            return False
    return True


cdef class JsonLines(LineJoiner):
    cdef bint keyless

    def __init__(self, keyless):
        self.keyless = keyless

    cdef int put_pair(self, key, value) except -1:
        if self.keyless and key is None:
            return put_json(&self.out, value, 0)
        put_ascii(&self.out, b'{"key": ')
        put_json(&self.out, key, 0)
        put_ascii(&self.out, b', "value": ')
        put_json(&self.out, value, 0)
        return put_byte(&self.out, c'}')


cdef class CsvLines(LineJoiner):
    cdef object key_shape, value_shape, odd_cell

    def __init__(self, key_shape, value_shape, odd_cell):
        self.key_shape, self.value_shape, self.odd_cell = key_shape, value_shape, odd_cell

    cdef int put_pair(self, key, value) except -1:
        cdef size_t start = self.out.size
        self.put_cells(key, self.key_shape)
        self.put_cells(value, self.value_shape)
        if self.out.size - start < 2:  # no cell, or one that is empty
            raise NotPlain
        self.out.size -= 1  # the last comma
        return 0

    cdef int put_cells(self, item, shape) except -1:
        if type(shape) is list:
            if type(item) is not dict or len(<dict>item) != len(<list>shape):
                raise NotPlain
            for name in <list>shape:
                cell = (<dict>item).get(name, self)  # no cell can be this object
                if cell is self:
                    raise NotPlain
                self.put_cell(cell)
        elif type(item) is list or type(item) is tuple:
            if len(item) != <Py_ssize_t>shape:
                raise NotPlain
            for member in item:
                self.put_cell(member)
        elif <Py_ssize_t>shape == 1 and not isinstance(item, (list, tuple, dict)):
            self.put_cell(item)
        elif <Py_ssize_t>shape != 0 or item is not None:
            raise NotPlain
        return 0

    cdef int put_cell(self, item) except -1:
        """The cell, and a comma."""
        plain = plain_numbers(item, True) if may_be_numpys(item) else item
        if type(item) is str and not may_need_guard(item):
            self.put_text(item)
        elif is_date(item):
            self.put_text(item.isoformat())
        elif item is not None and not put_scalar(&self.out, plain):
            if self.odd_cell is None:
                raise NotPlain
            self.put_text(self.odd_cell(item))
        return put_byte(&self.out, c',')

    cdef int put_text(self, str item) except -1:
        if item is None:
            raise TypeError("a cell's text must be a str")
        cdef Span text
        _owner = utf8_of(item, &text, NULL)
        cdef size_t i
        for i in range(text.size):
            if text.data[i] in b',"\r\n':
                _owner = utf8_of('"' + item.replace('"', '""') + '"', &text, NULL)
                break
        return put(&self.out, text.data, text.size)


cdef bint may_need_guard(str cell) except -1:
    # Only a few first characters can begin a match, and ruling out the rest here spares the call.
    if not cell:
        return False
    cdef Py_UCS4 first = cell[0]
    if first not in "'=+-@" and not first.isspace():
        return False
    return rules.MAY_NEED_GUARD.match(cell) is not None


cdef int put_json(Arena* out, item, int depth) except -1:
    cdef const char* separator = b""
    if depth > MAX_DEPTH:
        raise NotPlain
    if type(item) is str:
        return put_json_string(out, item)
    if type(item) is dict:
        put_byte(out, c'{')
        for name, member in (<dict>item).items():
            if type(name) is not str:
                raise NotPlain
            put_ascii(out, separator)
            put_json_string(out, name)
            put_ascii(out, b": ")
            put_json(out, member, depth + 1)
            separator = b", "
        return put_byte(out, c'}')
    if type(item) is list or type(item) is tuple:
        put_byte(out, c'[')
        for member in item:
            put_ascii(out, separator)
            put_json(out, member, depth + 1)
            separator = b", "
        return put_byte(out, c']')
    if put_scalar(out, item):
        return 0
    if is_date(item):
        return put_json_string(out, item.isoformat())
    plain = plain_numbers(item, True) if may_be_numpys(item) else item
    if plain is item:
        raise NotPlain
    return put_json(out, plain, depth)


cdef int put_json_string(Arena* out, str item) except -1:
    cdef Span text, escape
    _owner = utf8_of(item, &text, NULL)
    cdef size_t i, written = 0
    cdef uint8_t byte
    put_byte(out, c'"')
    for i in range(text.size):
        byte = text.data[i]
        if byte < 0x20 or byte == c'"' or byte == c'\\':
            escape = span_of(JSON_ESCAPES[byte])
            put(out, text.data + written, i - written)
            put(out, escape.data, escape.size)
            written = i + 1
    put(out, text.data + written, text.size - written)
    return put_byte(out, c'"')


cdef bint put_scalar(Arena* out, item) except -1:
    """False if the item is no plain number, bool or None."""
    if type(item) is int:
        put_int(out, item)
    elif type(item) is float and isfinite(<double>item):
        put_float(out, item)
    elif item is None:
        put_ascii(out, b"null")
    elif item is True:
        put_ascii(out, b"true")
    elif item is False:
        put_ascii(out, b"false")
    elif type(item) is Decimal and item.is_finite():
        put_printed(out, item)
    else:
        return False
    return True


cdef inline bint is_date(item) except -1:
    return type(item) is date or type(item) is datetime


cdef int put_printed(Arena* out, number) except -1:
    cdef bytes digits = str(number).encode()
    return put_ascii(out, digits)


cdef int put_int(Arena* out, item) except -1:
    cdef int64_t number
    return put_digits(out, number) if as_int64(item, &number) else put_printed(out, item)


cdef int put_digits(Arena* out, int64_t number) except -1:
    cdef unsigned long long rest = -<unsigned long long>number if number < 0 else number
    cdef char[20] digits  # enough for the lowest number and its sign
    cdef int first = 20
    while rest or first == 20:
        first -= 1
        digits[first] = c'0' + rest % 10
        rest //= 10
    if number < 0:
        first -= 1
        digits[first] = c'-'
    return put(out, &digits[first], 20 - first)


cdef int put_float(Arena* out, double number) except -1:
    if 1e-4 <= fabs(number) < 1e16:  # here msgspec gives what `repr` does, several times as fast
        digits = encode_json(number)
        return put(out, span_of(digits).data, span_of(digits).size)
    cdef char* text = PyOS_double_to_string(number, c'r', 0, Py_DTSF_ADD_DOT_0, NULL)
    try:
        return put_ascii(out, text)
    finally:
        PyMem_Free(text)


cdef inline int put_ascii(Arena* out, const char* text) except -1:
    return put(out, text, strlen(text))


cdef inline bint holds(Span text, char byte) noexcept:
    return memchr(text.data, byte, text.size) != NULL
