"""Transfer encodings, charsets and encoded-words. Bad input costs only itself; nothing raises.

No charset is guessed: a label means what it means to a browser, and any other text is UTF-8.
"""

import binascii
import codecs
import functools
import re

import webencodings

_FOOTER_START = re.compile(rb"\n(?:\n(?![A-Za-z0-9+/=]*[ \t]{0,9}$)|--|__)", re.MULTILINE)
_BASE64_LETTERS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_NOT_BASE64 = bytes(set(range(256)) - set(_BASE64_LETTERS + b"="))
_MAX_LABEL = 40
_SOFT_BREAK_WITH_BLANKS = re.compile(rb"=[ \t]+\n")
_ENCODED_WORD = re.compile(rb"=\?([^?\s]{1,40})\?([bBqQ])\?([^?]*)\?=")

# Mailers write these names but mean the larger code page, or one that browsers refuse to read.
_MAIL_CODECS = {
    "us-ascii": "utf-8",
    "ascii": "utf-8",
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
    "replacement": "utf-8",
    "shift_jis": "cp932",
    "x-user-defined": "utf-8",
}


def decode_transfer(content: bytes, encoding: bytes) -> bytes:
    """Undo a lower-case Content-Transfer-Encoding on content whose lines end in LF."""
    if encoding == b"quoted-printable":
        return binascii.a2b_qp(_SOFT_BREAK_WITH_BLANKS.sub(b"=\n", content))
    if encoding == b"base64":
        return _decode_base64(content)
    return content


def _decode_base64(content: bytes) -> bytes:
    """Padding may be missing or come early, and a mailing list may have added a plain footer."""
    content = content.strip()
    footer = _FOOTER_START.search(content)
    end = footer.start() if footer else len(content)
    chunks = content[:end].translate(None, _NOT_BASE64).split(b"=")
    return b"".join([_decode_chunk(chunk) for chunk in chunks if chunk]) + content[end:]


def _decode_chunk(chunk: bytes) -> bytes:
    has_stray_letter = len(chunk) % 4 == 1
    return binascii.a2b_base64((chunk[:-1] if has_stray_letter else chunk) + b"==")


def decode_text(content: bytes, charset: bytes) -> str:
    return codecs.decode(content, _codec_name(charset[:_MAX_LABEL]), "replace")


@functools.lru_cache(maxsize=256)
def _codec_name(charset: bytes) -> str:
    label = charset.decode("latin-1").lower().partition("*")[0]  # RFC 2231 5: charset*language
    if label in _MAIL_CODECS:
        return _MAIL_CODECS[label]
    encoding = webencodings.lookup(label)
    if encoding is None:
        return "utf-8"
    return _WIDER_CODECS.get(encoding.name) or str(encoding.codec_info.name)


def decode_header(value: bytes) -> str:
    """RFC 2047. Adjacent words are joined as bytes, since senders cut characters in two."""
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
    return "".join(decode_text(content, charset) for charset, content in runs)
