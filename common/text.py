"""Files as people save them, read as the text that was meant."""

from __future__ import annotations

import codecs

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(data: bytes) -> str:
    """Text with `\\n` line ends from UTF-8, UTF-16, UTF-32 or Windows-1252. ValueError if it isn't text."""
    encoding = _wide_or_marked(data)
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding:
            raise ValueError(f"not valid {encoding}: {error.reason} at byte {error.start}") from None
        try:
            text = data.decode("cp1252")
        except UnicodeDecodeError:
            text = data.decode("latin-1")
    if "\0" in text:
        raise ValueError("binary data, not text")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _wide_or_marked(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # UTF-16 with no mark: mostly-ASCII text has a zero in every other byte.
    even, odd = data[0:4096:2], data[1:4096:2]
    for zeros, letters, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > len(zeros) / 2 and letters.count(0) < len(letters) / 20:
            return encoding
    return None
