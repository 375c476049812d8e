"""A message in the words of a Python caller: `skip_rows=2` where the command says `--skip-rows 2`.

Messages are written once, with flags, wherever they are made. Users' own text in them is left as it
is. So a message must set that text off in one of the ways that `_USERS_TEXT` lists. Where in doubt,
a flag stays a flag.
"""

import encodings
import glob
import re
import shlex
from collections.abc import Iterable

from peermr.client.option_kinds import Choice, Names, Seconds, Size, Switch, WholeNumber
from peermr.client.options import OPTIONS, is_negation
from peermr.formats import registry

_USERS_TEXT = (
    r"""(?<!\w)b?'(?:[^'\\\n]|\\.)*(?:'|\.\.\.)""",  # a repr, which may have been cut short
    r"""(?<!\w)b?"(?:[^"\\\n]|\\.)*(?:"|\.\.\.)""",
    r"`[^`\n]*`",  # a name, or a command to type
    r"(?<![^\s(])(?:\w+:/)?/.*?(?=[,;:] |$)",  # a path or a URL, to the end of its clause
    r"(?:Error|Exception): .*",
    r"Traceback \(most recent call last\):(?s:.*)",
)

_KEYWORDS = {
    flag: name
    for name, option in OPTIONS.items()
    for flag in (option.flag, option.short_flag)
    if flag
}
# What Python says in some other way than by a keyword of the same name.
_PHRASES = {
    r"`peermr wait (\w+)`": r'`cluster.job("\1").wait()`',
    r"--input NAME=PATH": "peermr.Input(path, name)",
    r"--json": "its Result",
}
_SHELL_WORD = r"""(?:'[^'\n]*'|"'")+|[\w@%+=:,./-]*[\w@%+=/-]|[,:.](?= |$|[;,)])"""
_FLAG = rf"(?<![^\s(])(?P<flag>{'|'.join(_KEYWORDS)})(?![\w=/-]|\.\w)"


def in_keywords(message: str, users_texts: Iterable[str] = ()) -> str:
    """`users_texts` are left alone too, wherever they stand in the message."""
    pattern = re.compile(
        "|".join([f"(?P<phrase>{'|'.join(_PHRASES)})", _FLAG, *_USERS_TEXT]), re.MULTILINE
    )
    known = [text for text in users_texts if re.search(_FLAG, text)]
    spans = [found.span() for text in known for found in re.finditer(re.escape(text), message)]
    pieces, end = [], 0
    while match := pattern.search(message, end):
        pieces.append(message[end : match.start()])
        text, end = match[0], match.end()
        if match["flag"]:
            if any(start < end <= stop for start, stop in spans) or _ends_in_a_path(message[:end]):
                pieces.append(text)
                continue
            text, taken = _as_keyword(_KEYWORDS[text], message[end:])
            end += taken
        elif match["phrase"]:
            for phrase, words in _PHRASES.items():
                text = re.sub(phrase, words, text)
        pieces.append(text)
    return "".join(pieces) + message[end:]


def _ends_in_a_path(text: str) -> bool:
    """Whether the text ends part-way through the path of a local file, whatever its name holds."""
    starts = (match.start() for match in re.finditer(r"(?<![^\s(])/", text))
    return any(glob.glob(glob.escape(text[start:]) + "*") for start in starts)


def _as_keyword(name: str, rest: str) -> tuple[str, int]:
    """The keyword, and how many characters of what follows its flag were the flag's value."""
    option = OPTIONS[name]
    is_switch = isinstance(option.kind, Switch)
    if word := re.match(f" ({_SHELL_WORD})", rest):
        text = shlex.split(word[1])[0]
        for_one = re.fullmatch("(.+)=(.+)", text, re.DOTALL) if option.per_input else None
        if for_one and (value := "True" if is_switch else _as_value(name, for_one[2])):
            path = "path" if for_one[1] == "NAME" else _literal(for_one[1])
            return f"peermr.Input({path}, {name.removeprefix('input_')}={value})", word.end()
        if value := _as_value(name, text):
            other = re.match(r" or (\w+)", rest[word.end() :])
            if other and (second := _as_value(name, other[1])):
                return f"{name}={value} or {second}", word.end() + other.end()
            return f"{name}={value}", word.end()
        if word[1].startswith("'"):  # the repr of a value that is refused
            return f"{name}=", 1
    is_set = is_switch and not rest.startswith(" must be")
    return f"{name}={not is_negation(name, option) if is_set else ''}", 0


def _as_value(name: str, word: str) -> str | None:
    """The word as Python source. None if it is not a value, and only goes on with the sentence."""
    kind = OPTIONS[name].kind
    if isinstance(kind, WholeNumber | Seconds):
        return word if re.fullmatch(r"\d+(\.\d+)?|N", word) else None
    if isinstance(kind, Names):
        return f"[{', '.join(map(_literal, word.split(',')))}]" if "," in word else None
    if isinstance(kind, Choice):
        is_value = word in kind.choices
    elif isinstance(kind, Size):
        is_value = word[:1].isdigit()
    elif name == "delimiter":
        is_value = word == "tab" or (len(word) == 1 and not word.isalpha())
    elif name == "encoding":
        is_value = encodings.search_function(word) is not None
    else:
        is_format = word in (*registry.input_names(), *registry.output_names())
        is_value = is_format and name.endswith("_format")
    return _literal(word) if is_value else None


def _literal(text: str) -> str:
    shown = repr(text)
    return shown if '"' in text else f'"{shown[1:-1]}"'
