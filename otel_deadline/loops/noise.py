"""Masks the parts of a result's text that differ from call to call although the answer is the same.

Those are IDs, tokens, durations, rates, timestamps, process IDs, ports, object addresses, temporary paths, and the
earlier states of a progress bar. Other numbers stay, so that a counter which rises is progress.

A result may be megabytes long. So every pattern begins with a literal, which `re` finds quickly, and none
can go over a long stretch twice. Patterns are matched against the text in lower case.
"""

import re
import string
from collections.abc import Iterator
from functools import cache

_MASK = b"\0"

_NUMBERS = re.compile(
    rb"""0(?<![a-z0-9.]\d)
    (?=[\d.]*+\ ?+\ ?+[-:_a-z\xc2\xce]|\d{9})                               # Turns most plain numbers away at once
    (?:
        \d{3}-\d\d-\d\d[t\ _]\d\d[:-]\d\d(?:[:-]\d\d(?:[.,]\d++)?)?z?       # 2030-01-02T03:04:05.678Z
      | \d{7}[t_-]\d{6}(?!\d)z?                                             # 20300102_030405
      | \d?:\d\d:\d\d(?:[.,]\d++)?                                          # 3:04:05
      | \d?:\d\d(?:\ ?[ap]m(?![a-z])|\.\d++)                                # 10:04 AM, 00:03.120
      | \d:\d\d(?:(?=<)|(?<=<.{5})|(?<=\[.{5})(?=,)|(?<=eta\ .{5}))          # [00:03<00:10, ETA 00:10
      | \d{12,}+(?:\.\d++)?                                                 # Thirteen digits or more
      | (?<!coded\ \d)(?<!cessed\ \d)(?<!scribed\ \d)(?<!corded\ \d)(?<!ndered\ \d)   # Not "encoded 70 seconds"
        \d*+(?:[hm]\ ?\d++){0,2}(?:\.\d++)?(?:e-\d++)?\ ?                   # 1.5 s, 2m3s
        (?:
            (?:[num]|\xc2\xb5|\xce\xbc)?s(?:ecs?)?|(?:milli|micro|nano)?seconds?|min(?:ute)?s?
          | \ ?[a-z]{2,10}+/s(?:ec)?+(?![-_/]|\.[a-z])|b/s|[kmg]bps         # 14.2it/s, 3 MB/s
        )(?![a-z0-9]|\ of\ )
      | (\d{9})(?!\d)(?:\.\d++)?                                            # Perhaps Unix seconds
    )""",
    re.VERBOSE,
)
"""Matched against text whose digits are all zeros, since `re` finds one character far sooner than any of ten."""
_DIGITS_TO_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_UNIX_SECONDS = b"15", b"16", b"17", b"18", b"19", b"20"
"""How they begin, from 2017 to 2036."""
_UUID_AFTER_FIRST_GROUP = re.compile(rb"-(?<=[0-9a-f]{8}-)(?:[0-9a-f]{4}-){3}[0-9a-f]{12}")
_THEN = rb"""[ "'=:#]{1,4}"""
_THEN_A_TIME = rb"""["']? ?[=:] ?["']?(\d[\d.e-]*+)"""
_UNIT = rb"_?(?:[mnu]?s|secs?|seconds)"
_TEMPORARY_NAME = rb"(?![a-z_-]*+\d{1,5}(?![\w-]))([\w.-]{8,64})"  # Not a numbered one, such as `page_0007.png`.
_AFTER_A_WORD = {
    word: re.escape(word) + rest
    for word, rest in {
        b"pid": rb"(?<![a-oq-z]pid)" + _THEN + rb"(\d++)",
        b"process": rb"(?<!to process)(?:[ _]?id)?" + _THEN + rb"(\d{3,}+)(?! of|/)",
        b": line ": rb"\d++: ++(\d{3,7}) (?=segm|killed|abort|bus |illegal|termin|floating|trace)",  # A shell's report
        b"[": rb"(?<=[a-z]\[)(?<!row\[)(?<!rows\[)(?<!item\[)(?<!items\[)(?<!data\[)(\d{3,7})\]",  # nginx[4012]
        b"(node:": rb"(\d++)",
        b"==": rb"(\d{3,7})==",  # Valgrind and the sanitizers
        b"duration": rb"(?:" + _UNIT + rb")?" + _THEN_A_TIME,
        b"elapsed": rb"(?:_?time)?(?:" + _UNIT + rb")?" + _THEN_A_TIME,
        b"latency": rb"(?:" + _UNIT + rb")?" + _THEN_A_TIME,
        b"took": rb"(?:" + _UNIT + rb")?" + _THEN_A_TIME,
        b"time": rb"(?:[_ ]?taken|" + _UNIT + rb"|(?<=response_time)|(?<=execution_time))" + _THEN_A_TIME,
        b"datetime.": (  # Python's `repr`. One without seconds may be a plain date, and stays.
            rb"(?:datetime\((?:\d++, ){5}\d|time\((?:\d++, ){2}\d|timedelta\((?:micro)?seconds=)"
            rb"[^()]{0,64}+(?:\([^()]{0,64}+(?:\([^()]{0,64}+\)[^()]{0,16}+)?\))?\)"
        ),
        b"port": rb"(?<![a-z]port)" + _THEN + rb"(\d{4,5})(?!\d)",
        b"localhost:": rb"(\d{4,5})",
        b".": rb"(?<=\d\.)\d{1,3}\.\d{1,3}(?::|', )(\d{4,5})",  # The port after an IP address
        b"0x": rb"([0-9a-f]{6,16})(?![0-9a-f])",
        b"id": rb"(?:(?<=request.id)|(?<=requestid)|(?<=trace.id)|(?<=correlation.id))" + _THEN + rb"([\w-]{6,64})",
        b"req_": rb"([a-z0-9]{12,64})",
        b"tmp": rb"(?<![a-z0-9]tmp)(?:(\w{8}|\.[a-z0-9]{6,10})(?!\w)|/" + _TEMPORARY_NAME + rb")",
        b"\\temp\\": _TEMPORARY_NAME,
        b"/var/folders/": rb"[\w+-]{2}/[\w+-]{1,40}/t/" + _TEMPORARY_NAME,
        b"/pytest-": rb"(\d++)",
    }.items()
}
"""The noise is each pattern's last group, or all of it if it has none."""
_compiled = cache(re.compile)
"""Compiling them all would slow the import, and most programs meet few of those words."""
_NEEDS_THREE_DIGITS = {b"process", b": line ", b"[", b"(node:", b"==", b"port", b"localhost:", b"."}
_NEEDS_A_SIGN = {b": line ", b"(node:", b"==", b"localhost:", b"duration", b"elapsed", b"latency", b"took", b"time"}
_NEEDS_NO_DIGIT = {b"id", b"req_", b"tmp", b"\\temp\\", b"/var/folders/"}
_RARE_BYTES = b"dump.y:kx/=_([\\"
"""From the commonest to the rarest."""
_WORTH_TRYING = {
    (digits, has_sign): [
        (max(word, key=_RARE_BYTES.find), word, pattern)
        for word, pattern in _AFTER_A_WORD.items()
        if (digits or word in _NEEDS_NO_DIGIT)
        and (digits == 3 or word not in _NEEDS_THREE_DIGITS)
        and (has_sign or word not in _NEEDS_A_SIGN)
    ]
    for digits in (0, 1, 3)
    for has_sign in (False, True)
}
"""By whether a text has no digit, some, or three in a row, and whether it has a colon or an equals sign.

Each word comes after its rarest byte, since a text is searched for one byte far more quickly than for several."""

_KINDS = {"a": string.ascii_lowercase, "A": string.ascii_uppercase, "0": string.digits, "-": "-_"}
_SHAPE = bytes(ord(next((kind for kind in _KINDS if chr(byte) in _KINDS[kind]), " ")) for byte in range(256))
"""Turns each character into its key in `_KINDS`, and all else into a space."""
_DIGIT_BESIDE_LETTER = re.compile(rb"0(?:[aA]|(?<=[aA]0))[^ ]*+")
_ODD_CAPITAL = re.compile(rb"A(?:(?<=[a0]A)[A0]|Aa|aA|a0)[^ ]*+")
"""A capital where words seldom have one, and the rest of what may be a token."""
_WORDS_BEFORE_A_TOKEN = re.compile(rb"(?:[a-z]{3,}+[-_]?\d*[-_])+")
"""These stay, so that `part_17_` before a token is still a counter."""
_WEB_TOKEN = re.compile(rb"eyJ[\w-]++\.eyJ[\w-]++\.[\w-]*+")
_HEX = re.compile(rb"[0-9a-fA-F]+")
_LONGEST_ID = 64
_SHORTEST_TOKEN, _LONGEST_TOKEN = 16, 128
_DIGITS_OF_A_TIME = 10
_COLOUR = re.compile(rb"\x1b\[[\d;]*+m")
_ESCAPE, _COLON, _EQUALS, _PERCENT, _HYPHEN, _ZERO, _CAPITAL = b"\x1b:=%-0A"
_CONTENT = re.compile(rb"[^\s\0\"'.+:-]")


def mask(text: bytes) -> bytes:
    """Return UTF-8 text with each piece of noise replaced by the same mark."""
    if len(text) < _DIGITS_OF_A_TIME and text.isdigit():
        return text
    if _ESCAPE in text:
        text = _COLOUR.sub(b"", text)
    if _PERCENT in text and (text.find(b"%|") >= 0 or text.count(b"\r") > text.count(b"\r\n")):
        text = _without_redrawn_lines(text)
    lower, shape = text.lower(), text.translate(_SHAPE)
    spans, digits = [], 0
    if _ZERO in shape:
        spans, digits = _numbers_and_ids(text, lower, shape), 3 if shape.find(b"000") >= 0 else 1
    # Few tokens lack a digit, so a long text without one is not worth searching.
    may_have_token = digits or _SHORTEST_TOKEN <= len(text) <= 2 * _LONGEST_TOKEN
    if may_have_token and _CAPITAL in shape[1:] and (first := _ODD_CAPITAL.search(shape)):
        spans += _tokens(text, shape, first.start())
    for byte, word, pattern in _WORTH_TRYING[digits, _COLON in text or _EQUALS in text]:
        if byte in lower and (start := lower.find(word)) >= 0:
            for found in _compiled(pattern).finditer(lower, start):
                spans.append(found.span(found.lastindex or 0))
    if not spans:
        return text
    pieces: list[bytes] = []
    done = 0
    for start, end in sorted(spans):
        if start > done or not pieces:
            pieces += text[done:start], _MASK
        if end > done:
            done = end
    return b"".join([*pieces, text[done:]])


def is_only_noise(masked: bytes) -> bool:
    """Whether text from `mask` was an ID or a time, and nothing more."""
    return masked.startswith((_MASK, b'"' + _MASK)) and not _CONTENT.search(masked.removesuffix(b"00:00"))


def _without_redrawn_lines(text: bytes) -> bytes:
    """Keep only the last state of each progress bar. How often it was drawn before depends on timing.

    A bar is drawn again after a carriage return. `subprocess` turns that into a newline, so a tqdm bar also gives way
    to a next line with the same label.
    """
    lines = text.splitlines(keepends=True)
    labels = [line.partition(b"%|")[0].rstrip(b" 0123456789") if line.find(b"%|") >= 0 else None for line in lines]
    kept = [
        line
        for line, label, next_label in zip(lines, labels, labels[1:], strict=False)
        if not ((_PERCENT in line and line.endswith(b"\r")) or (label is not None and label == next_label))
    ]
    return b"".join([*kept, lines[-1]])


def _numbers_and_ids(text: bytes, lower: bytes, shape: bytes) -> list[tuple[int, int]]:
    first = shape.find(_ZERO)
    spans = []
    for found in _NUMBERS.finditer(lower.translate(_DIGITS_TO_ZEROS), first):
        if not found.lastindex or text.startswith(_UNIX_SECONDS, found.start()):
            spans.append(found.span())
    if _HYPHEN in shape:
        spans += [(found.start() - 8, found.end()) for found in _UUID_AFTER_FIRST_GROUP.finditer(lower)]
        shape = shape.replace(b"-", b" ")
    for found in _DIGIT_BESIDE_LETTER.finditer(shape, first):
        start, end = shape.rfind(b" ", 0, found.start()) + 1, found.end()
        if 8 <= end - start <= _LONGEST_ID and _is_random(text[start:end], shape[start:end]):
            spans.append((start, end))
    return spans


def _is_random(word: bytes, shape: bytes) -> bool:
    """A random ID keeps changing between digits and letters, or between cases. A name like `invoice2031` does not."""
    return bool(_HEX.fullmatch(word)) or (len(word) >= 12 and _changes_of_kind(shape) > 2 + len(word) // 16)


def _changes_of_kind(shape: bytes) -> int:
    count = shape.count
    return count(b"aA") + count(b"AAa") + count(b"a0") + count(b"0a") + count(b"A0") + count(b"0A")


def _tokens(text: bytes, shape: bytes, first: int) -> Iterator[tuple[int, int]]:
    """Random text that `_is_random` misses, as from `secrets.token_urlsafe`: it has hyphens, or by chance no digit."""
    for found in _ODD_CAPITAL.finditer(shape, first):
        start, end = shape.rfind(b" ", 0, found.start()) + 1, found.end()
        token = shape[start:end]
        if text.startswith(b"eyJ", start) and (web_token := _WEB_TOKEN.match(text, start)):
            yield web_token.span()
        elif _SHORTEST_TOKEN <= end - start <= _LONGEST_TOKEN and (
            _HYPHEN in token or _ZERO not in token or end - start > _LONGEST_ID
        ):
            if words := _WORDS_BEFORE_A_TOKEN.match(text, start, end):
                token = shape[(start := words.end()) : end]
            length = len(token)
            has_both_cases = token.count(b"A") * 6 > length and token.count(b"a") * 8 > length
            if length >= _SHORTEST_TOKEN and has_both_cases and _changes_of_kind(token) * 5 > length:
                yield start, end
