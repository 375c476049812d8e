"""Saying why bytes are not text in the encoding that was named. Nothing here guesses another."""

import codecs
import re
from functools import lru_cache

from peermr.errors import InputError
from peermr.formats.interface import InputFile

BOM = "\ufeff"
START_BYTES = 4 << 10
_EVIDENCE_BYTES = 8 << 20

# Each mark, the encoding to advise, and the others that agree with it. Longer marks come first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32", "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32", "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16", "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16", "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8", "utf-8-sig"),
)
# UTF-16 text without a mark is often valid UTF-8, and would be read as nonsense without a word.
_WIDE_START = re.compile(rb"(?:[^\0]\0){3}|(?:\0[^\0]){3}")
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x19]")
# By their first bytes: what such files are, and the input format for them, if there is one.
_BINARY_KINDS = {
    b"PAR1": ("a Parquet file", "parquet"),
    b"peermr records\n": ("a records file", "records"),
    b"PK\3\4": ("an Office document or another zip file; save a workbook as CSV", None),
    b"\xd0\xcf\x11\xe0": ("an Office document; save a workbook as CSV", None),
    b"ARROW1\0": ("an Arrow or Feather file; save its table as Parquet", None),
    b"Obj\1": ("an Avro file; save its table as Parquet", None),
    b"%PDF-": ("a PDF file", "binary"),
}


@lru_cache(maxsize=16)
def is_bytewise(encoding: str) -> bool:
    """Whether ASCII bytes always stand for themselves, so that a reader can begin anywhere."""
    if is_utf8(encoding):
        return True
    decoder = codecs.getincrementaldecoder(encoding)
    characters = [decoder("replace").decode(bytes([byte])) for byte in range(256)]
    return all(characters) and characters[:128] == list(map(chr, range(128)))


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def check_start(given: InputFile, start: bytes) -> None:
    """Raise if the file's first bytes show that it is not in the input's encoding."""
    if not given.layout and (problem := _contradiction(given, start[:START_BYTES])):
        raise InputError(problem, given.path, 0)
    check_not_utf8(given, start)


def check_not_utf8(given: InputFile, piece: bytes) -> None:
    """An encoding that is named for several files may be meant for some, and would garble the rest.

    A short piece may be UTF-8 by chance, so the start of the file must agree.
    """
    encoding, file = given.options.encoding, given.file
    if not (given.shares_options or given.in_archive) or is_utf8(encoding):
        return
    is_wide = codecs.lookup(encoding).name.startswith(("utf-16", "utf-32"))
    if is_wide or not _has_utf8_letters(piece):
        return
    position = file.tell()
    file.seek(0)
    if _decodes_as_utf8(file.read(_EVIDENCE_BYTES)):
        advice = f"read it with {given.flag('--encoding', 'utf-8')}"
        if not given.in_archive:
            advice += f", or if it is not UTF-8, with {given.flag('--encoding', encoding)}"
        message = f"the file is valid UTF-8, which {encoding} would garble; {advice}"
        raise InputError(message, given.path)
    file.seek(position)


def _contradiction(given: InputFile, start: bytes) -> str | None:
    encoding = given.options.encoding
    name = codecs.lookup(encoding).name
    for mark, *agreeing in _MARKS:
        if start.startswith(mark):
            return (
                None
                if name in agreeing
                else f"the file begins with the byte order mark (BOM) of {agreeing[0].upper()}, "
                f"so it is not {encoding}; read it with {given.flag('--encoding', agreeing[0])}"
            )
    if name.startswith(("utf-16", "utf-32")):
        if b"\n" in start and b"\0" not in start and _decodes_as_utf8(start):
            flag = given.flag("--encoding", "utf-8")
            return f"the file begins like UTF-8, not {encoding}; read it with {flag}"
    elif _WIDE_START.match(start) and not _CONTROL.search(start[:6].replace(b"\0", b"")):
        flag = given.flag("--encoding", "utf-16-le" if start[0] else "utf-16-be")
        return f"the file begins like UTF-16, not {encoding}; read it with {flag}"
    return None


def _decodes_as_utf8(start: bytes) -> bool:
    try:
        codecs.utf_8_decode(start)  # unlike bytes.decode, it allows the last character to be cut
    except UnicodeDecodeError:
        return False
    return True


def _has_utf8_letters(start: bytes) -> bool:
    return _decodes_as_utf8(start) and not codecs.utf_8_decode(start)[0].isascii()


def describe_undecodable(given: InputFile, error: UnicodeError, end: int, around: bytes) -> str:
    """`end` is the offset just past the bytes being decoded, and `around` a piece of the file."""
    encoding, around = given.options.encoding, around[:START_BYTES]
    problem = f"the text is not valid {encoding} ({error})"
    if isinstance(error, UnicodeDecodeError):
        offset = end - len(error.object) + error.start
        problem = f"byte {error.object[error.start]:#04x} at offset {offset} is not {encoding} text"
    known = next((kind for start, kind in _BINARY_KINDS.items() if around.startswith(start)), None)
    if known or len(_CONTROL.findall(around)) > len(around) // 50:
        kind, format = known or (None, "binary")
        problem += ": the content is binary" + (f", like {kind}" if kind else ", not text")
        return problem + (
            f"; read it with {given.flag('--input-format', format)}" if format else ""
        )
    flag = given.flag("--encoding", "cp1252" if is_utf8(encoding) else "utf-8")
    return f"{problem}; name the file's encoding, as in {flag}"
