"""Masks the parts of a result's text that differ from call to call although the answer is the same.

Those are IDs, durations, timestamps, process IDs, ports, object addresses and temporary paths. Other numbers stay, so
that a counter which rises is progress.

A result may be megabytes long. So every pattern begins with a literal or a digit, which `re` finds quickly, and none
can go over a long stretch twice. Patterns are matched against the text in lower case.
"""

import re
import string

_MASK = b"\0"

_NUMBERS = re.compile(
    rb"""\d(?<![a-z0-9.]\d)(?:
        \d{3}-\d\d-\d\d[t\ _]\d\d[:-]\d\d(?:[:-]\d\d(?:[.,]\d++)?)?z?       # 2030-01-02T03:04:05.678Z
      | \d{7}[t_-]\d{6}(?!\d)z?                                             # 20300102_030405
      | \d?:\d\d:\d\d(?:[.,]\d++)?                                          # 3:04:05
      | \d?:\d\d(?:\ ?[ap]m(?![a-z])|\.\d++)                                # 10:04 AM, 00:03.120
      | \d{12,}+(?:\.\d++)?                                                 # Thirteen digits or more
      | (?:(?<=1)[5-9]|(?<=2)0)\d{8}(?!\d)(?:\.\d++)?                       # Unix seconds, from 2017 to 2036
      | (?<!coded\ \d)(?<!cessed\ \d)(?<!scribed\ \d)(?<!corded\ \d)(?<!ndered\ \d)   # Not "encoded 70 seconds"
        \d*+(?:[hm]\ ?\d++){0,2}(?:\.\d++)?(?:e-\d++)?\ ?                   # 1.5 s, 2m3s
        (?:(?:[num]|\xc2\xb5|\xce\xbc)?s(?:ecs?)?|(?:milli|micro|nano)?seconds?|min(?:ute)?s?)(?![a-z0-9]|\ of\ )
    )""",
    re.VERBOSE,
)
_UUID_AFTER_FIRST_GROUP = re.compile(rb"-(?<=[0-9a-f]{8}-)(?:[0-9a-f]{4}-){3}[0-9a-f]{12}")
_THEN = rb"""[ "'=:#]{1,4}"""
_THEN_A_TIME = rb"""["']? ?[=:] ?["']?(\d[\d.e-]*+)"""
_UNIT = rb"_?(?:[mnu]?s|secs?|seconds)"
_TEMPORARY_NAME = rb"(?![a-z_-]*+\d{1,5}(?![\w-]))([\w.-]{8,64})"  # Not a numbered one, such as `page_0007.png`.
_AFTER_A_WORD = {
    word: re.compile(re.escape(word) + rest)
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
"""The noise is each pattern's last group."""
_NEEDS_THREE_DIGITS = {b"process", b": line ", b"[", b"(node:", b"==", b"port", b"localhost:", b"."}
_NEEDS_A_SIGN = {b": line ", b"(node:", b"==", b"localhost:", b"duration", b"elapsed", b"latency", b"took", b"time"}
_WORTH_TRYING = {
    (has_three_digits, has_sign): [
        (word, pattern)
        for word, pattern in _AFTER_A_WORD.items()
        if (has_three_digits or word not in _NEEDS_THREE_DIGITS) and (has_sign or word not in _NEEDS_A_SIGN)
    ]
    for has_three_digits in (False, True)
    for has_sign in (False, True)
}
"""By whether a text has three digits in a row, and a colon or an equals sign."""
_NEEDING_NO_DIGIT = [(word, _AFTER_A_WORD[word]) for word in (b"id", b"req_", b"tmp", b"\\temp\\", b"/var/folders/")]

_LETTERS, _DIGITS = string.ascii_letters.encode(), string.digits.encode()
_SHAPE = bytes(ord("a" if byte in _LETTERS else "0" if byte in _DIGITS else " ") for byte in range(256))
"""Turns each letter into `a`, each digit into `0` and all else into a space."""
_DIGIT_BESIDE_LETTER = re.compile(rb"0(?:a|(?<=a0))[a0]*+")
_HEX = re.compile(rb"[0-9a-fA-F]+")
_CHANGE_OF_KIND = re.compile(rb"[a-z](?=[A-Z0-9])|[A-Z](?=\d|[A-Z][a-z])|\d(?=\D)")
_ZERO = ord("0")
_LONGEST_ID = 64
_DIGITS_OF_A_TIME = 10
_COLOUR = re.compile(rb"\x1b\[[\d;]*+m")
_ESCAPE, _COLON, _EQUALS = b"\x1b:="
_CONTENT = re.compile(rb"[^\s\0\"'.+:-]")


def mask(text: bytes) -> bytes:
    """Return UTF-8 text with each piece of noise replaced by the same mark."""
    if len(text) < _DIGITS_OF_A_TIME and text.isdigit():
        return text
    if _ESCAPE in text:
        text = _COLOUR.sub(b"", text)
    lower, shape = text.lower(), text.translate(_SHAPE)
    has_digits = _ZERO in shape
    spans = _numbers_and_ids(text, lower, shape) if has_digits else []
    patterns = _NEEDING_NO_DIGIT
    if has_digits:
        patterns = _WORTH_TRYING[shape.find(b"000") >= 0, _COLON in text or _EQUALS in text]
    for word, pattern in patterns:
        if lower.find(word) >= 0:
            for found in pattern.finditer(lower):
                spans.append(found.span(found.lastindex or 0))
    if not spans:
        return text
    pieces: list[bytes] = []
    done = 0
    for start, end in sorted(spans):
        if start > done or not pieces:
            pieces += text[done:start], _MASK
        done = max(done, end)
    return b"".join([*pieces, text[done:]])


def is_only_noise(masked: bytes) -> bool:
    """Whether text from `mask` was an ID or a time, and nothing more."""
    return masked.startswith((_MASK, b'"' + _MASK)) and not _CONTENT.search(masked.removesuffix(b"00:00"))


def _numbers_and_ids(text: bytes, lower: bytes, shape: bytes) -> list[tuple[int, int]]:
    spans = list(map(re.Match.span, _NUMBERS.finditer(lower)))
    if len(text) >= 36:
        spans += ((found.start() - 8, found.end()) for found in _UUID_AFTER_FIRST_GROUP.finditer(lower))
    for found in _DIGIT_BESIDE_LETTER.finditer(shape):
        start, end = shape.rfind(b" ", 0, found.start()) + 1, found.end()
        if 8 <= end - start <= _LONGEST_ID and _is_random(text[start:end]):
            spans.append((start, end))
    return spans


def _is_random(word: bytes) -> bool:
    """A random ID keeps changing between digits and letters, or between cases. A name like `invoice2031` does not."""
    return bool(_HEX.fullmatch(word)) or (len(word) >= 12 and len(_CHANGE_OF_KIND.findall(word)) > 2 + len(word) // 16)
