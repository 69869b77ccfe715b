"""Transfer encodings, charsets, encoded-words and HTML's references, such as `&eacute;`.

Bad input costs only itself; nothing raises. A label means what it means to a browser. Text that
declares no charset is left to chardet: charset-normalizer is slower, and takes English with a pound
sign for Japanese.
"""

import binascii
import codecs
import functools
import re
from html import unescape
from itertools import islice

import webencodings

_FOOTER_START = re.compile(rb"\n(?:\n(?![A-Za-z0-9+/=]*[ \t]{0,9}$)|--|__)", re.MULTILINE)
_BASE64_LETTERS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_NOT_BASE64 = bytes(set(range(256)) - set(_BASE64_LETTERS + b"="))
_MAX_LABEL = 40
_SOFT_BREAK_WITH_BLANKS = re.compile(rb"=[ \t]+\n")
_ENCODED_WORD = re.compile(rb"=\?([^?\s]{1,40})\?([bBqQ])\?([^?]*)\?=")

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    **dict.fromkeys([codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE], "utf-32"),
    **dict.fromkeys([codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE], "utf-16"),
}
_ANY_MARK = tuple(_BYTE_ORDER_MARKS)
_LABEL_IN_MARKUP = re.compile(
    rb"""<!--.*?(?:-->|\Z)|<(?:meta\s[^<>]{0,200}?charset|\?xml\s[^<>]{0,50}?encoding)"""
    rb"""\s*=\s*["']?\s*([\w:.-]+)""",
    re.IGNORECASE | re.DOTALL,
)
_MARKUP_SEARCHED = 8192
_NEEDS_A_CHARSET = bytes([code >= 128 or code == 0x1B for code in range(256)])
_SAMPLE_BYTES = 400
_SAMPLE_LEAD = 30

# Mailers write these names but mean the larger code page, or one that browsers refuse to read.
# ASCII is what they write when they do not know.
_MAIL_CODECS = {
    "us-ascii": None,
    "ascii": None,
    "iso-2022-kr": "iso2022_kr",
    "hz-gb-2312": "hz",
    "utf-7": "utf-7",
    "cp932": "cp932",
    "cp936": "gb18030",
    "cp949": "cp949",
    "cp950": "cp950",
}
_WIDER_CODECS = {
    "big5": "cp950",
    "euc-jp": "euc_jis_2004",
    "euc-kr": "cp949",
    "gbk": "gb18030",
    "iso-2022-jp": "iso2022_jp_ext",
    "replacement": None,
    "shift_jis": "cp932",
    "x-user-defined": None,
}

_MAX_REFERENCES = 100_000
_MAX_DISTINCT_REFERENCES = 8000
_REFERENCE = re.compile(r"(&(?:#[0-9]++|#[xX][0-9a-fA-F]++|[a-zA-Z][a-zA-Z0-9]{1,31}+);?)")
# Python refuses to convert thousands of digits, and no character needs more than seven.
_LONG_NUMBER = re.compile(r"&#0*(\d{1,8})\d*")
_LONGEST_REFERENCE = 40


def decode_transfer(content: bytes, encoding: bytes) -> bytes:
    """Undo a lower-case Content-Transfer-Encoding on content whose lines end in LF."""
    if encoding == b"quoted-printable":
        return binascii.a2b_qp(_SOFT_BREAK_WITH_BLANKS.sub(b"=\n", content))
    if encoding == b"base64":
        return _decode_base64(content, most_padding=100 + len(content) // 30)
    return content


def _decode_base64(content: bytes, most_padding: int = -1) -> bytes:
    """Padding may be missing or come early, and a mailing list may have added a plain footer."""
    content = content.strip()
    footer = _FOOTER_START.search(content)
    end = footer.start() if footer else len(content)
    *chunks, rest = content[:end].translate(None, _NOT_BASE64).split(b"=", most_padding)
    chunks.append(rest.replace(b"=", b""))
    return b"".join([_decode_chunk(chunk) for chunk in chunks if chunk]) + content[end:]


def _decode_chunk(chunk: bytes) -> bytes:
    has_stray_letter = len(chunk) % 4 == 1
    return binascii.a2b_base64((chunk[:-1] if has_stray_letter else chunk) + b"==")


def decode_text(content: bytes, charset: bytes, *, is_markup: bool = False) -> str:
    """By the byte order mark, else the label, else the markup's own label, else as detected."""
    if (marked := decode_marked(content)) is not None:
        return marked
    codec = _codec(charset[:_MAX_LABEL])
    if not codec and (not content.isascii() or b"\x1b" in content):
        codec = _codec_in_markup(content) if is_markup else None
        if not codec:
            return _decode_detected(content)
    return content.decode(codec or "ascii", "replace")


def decode_labelled(content: bytes, charset: bytes) -> str:
    """By the label alone, or as UTF-8."""
    return content.decode(_codec(charset[:_MAX_LABEL]) or "utf-8", "replace")


def decode_marked(content: bytes) -> str | None:
    """None if there is no byte order mark."""
    if not content.startswith(_ANY_MARK):
        return None
    mark = next(filter(content.startswith, _ANY_MARK))
    return content.decode(_BYTE_ORDER_MARKS[mark], "replace")


def _codec_in_markup(content: bytes) -> str | None:
    labels = (found[1] for found in _LABEL_IN_MARKUP.finditer(content, 0, _MARKUP_SEARCHED))
    codec = _codec(next(filter(None, labels), b"")[:_MAX_LABEL])
    # HTML 13.2.3.2: a label that could be read as ASCII is not in UTF-16.
    return "utf-8" if codec and codec.startswith("utf-16") else codec


def _decode_detected(content: bytes) -> str:
    import chardet  # Slow to import, and most mail declares its charset.

    first = content.translate(_NEEDS_A_CHARSET).find(1)
    sample = content[max(0, first - _SAMPLE_LEAD) : first + _SAMPLE_BYTES]
    era = chardet.EncodingEra.MODERN_WEB
    try:
        found = chardet.detect(sample, encoding_era=era, prefer_superset=True, compat_names=False)
        return content.decode(found["encoding"] or "utf-8", "replace")
    except RuntimeError:  # Python's iso2022_jp_2 codec fails so on some escapes.
        return content.decode("utf-8", "replace")


@functools.lru_cache(maxsize=256)
def _codec(charset: bytes) -> str | None:
    label = charset.decode("latin-1").lower().partition("*")[0]  # RFC 2231 5: charset*language
    if label in _MAIL_CODECS:
        return _MAIL_CODECS[label]
    encoding = webencodings.lookup(label)
    return _WIDER_CODECS.get(encoding.name, encoding.codec_info.name) if encoding else None


def decode_header(value: bytes) -> str:
    """RFC 2047. Adjacent words are joined as bytes, since senders cut characters in two.

    A message's identity rests on this, so its results must never change.
    """
    if b"=?" not in value:
        return value.decode("utf-8", "replace")
    runs: list[tuple[bytes, bytes]] = []
    position = 0
    for word in _ENCODED_WORD.finditer(value):
        between = value[position : word.start()]
        if between.strip() or not runs:
            runs.append((b"", between))
        charset, is_base64 = word[1].lower(), word[2] in b"bB"
        content = _decode_base64(word[3]) if is_base64 else binascii.a2b_qp(word[3], header=True)
        if runs[-1][0] == charset and not charset.startswith(b"utf-16"):
            content = runs.pop()[1] + content
        runs.append((charset, content))
        position = word.end()
    runs.append((b"", value[position:]))
    return "".join([decode_labelled(content, label) for label, content in runs])


def decode_shown_header(value: bytes) -> str:
    """As `decode_header`, for a field that may hold raw bytes of some other charset than UTF-8."""
    return decode_header(decode_text(value, b"").encode(errors="replace"))


def resolve_references(text: str, pages: int = 1) -> str:
    """Like `html.unescape`, but each distinct reference is looked up once."""
    if "&" not in text:
        return text
    pieces = _REFERENCE.split(text, _MAX_REFERENCES // pages)
    references = pieces[1::2]
    distinct = islice(dict.fromkeys(references), _MAX_DISTINCT_REFERENCES // pages)
    characters = {reference: _resolve(reference) for reference in distinct}
    pieces[1::2] = map(characters.get, references, references)
    return "".join(pieces)


def _resolve(reference: str) -> str:
    is_long = len(reference) > _LONGEST_REFERENCE
    return unescape(_LONG_NUMBER.sub(r"&#\1", reference) if is_long else reference)
