# Python's own ints and strs, read and made with as few calls into Python as can be.

from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.unicode cimport PyUnicode_AsEncodedString, PyUnicode_DecodeUTF8, PyUnicode_New
from libc.stdint cimport int64_t, uint8_t

from peermr.core.compiled.memory cimport Span, copy, is_ascii, span_of


cdef extern from "Python.h":
    """
    #if PY_VERSION_HEX < 0x030C0000
    #define is_compact(n) ((size_t)(Py_SIZE(n) + 1) < 3)
    #define compact_value(n) (Py_SIZE(n) * (Py_ssize_t)((PyLongObject*)n)->ob_digit[0])
    #else
    #define is_compact(n) PyUnstable_Long_IsCompact((PyLongObject*)n)
    #define compact_value(n) PyUnstable_Long_CompactValue((PyLongObject*)n)
    #endif
    """
    bint is_compact(object number) noexcept
    Py_ssize_t compact_value(object number) noexcept
    bint PyUnicode_IS_COMPACT_ASCII(object text) noexcept
    void* PyUnicode_DATA(object text) noexcept
    Py_ssize_t PyUnicode_GET_LENGTH(object text) noexcept


cdef inline bint as_int64(number, int64_t* result) except -1:
    """False for an int that does not fit."""
    cdef int overflow = False
    if is_compact(number):
        result[0] = compact_value(number)
    else:
        result[0] = PyLong_AsLongLongAndOverflow(number, &overflow)
    return not overflow


cdef inline Span ascii_of(text) noexcept:
    return Span(<const uint8_t*>PyUnicode_DATA(text), PyUnicode_GET_LENGTH(text))


cdef inline utf8_of(text, Span* span, const char* errors):
    """Point `span` at the text's UTF-8, and return the object that must be kept meanwhile."""
    # Python's own call for this would keep a second copy inside the user's string.
    if PyUnicode_IS_COMPACT_ASCII(text):
        span[0] = ascii_of(text)
        return text
    data = PyUnicode_AsEncodedString(text, "utf-8", errors)
    span[0] = span_of(data)
    return data


cdef inline str text_of(Span utf8, const char* errors):
    if is_ascii(utf8):
        return text_of_ascii(utf8)
    return PyUnicode_DecodeUTF8(<const char*>utf8.data, utf8.size, errors)


cdef inline str text_of_ascii(Span ascii):
    # A copy spares the decoder's set-up, which on short texts is most of its time. Python shares
    # the texts of one character, so those are left to it.
    if ascii.size < 2:
        return PyUnicode_DecodeUTF8(<const char*>ascii.data, ascii.size, NULL)
    text = PyUnicode_New(ascii.size, 127)
    copy(<uint8_t*>PyUnicode_DATA(text), ascii.data, ascii.size)
    return <str>text
