"""Mail that tries the scan budget: text behind padding, and messages of monstrous shape."""

import base64

_SUBJECT = b"Subject: Monster\n"
_PLAIN = b"Content-Type: text/plain\n\n"
_HTML = b"Content-Type: text/html\n\n"
_BASE64_HTML = b"Content-Transfer-Encoding: base64\n" + _HTML
_DECOY = b"The river ran past the old mill, and the path led on to a quiet village.\n"
_MEGA = 2**20


def _multipart(*parts, kind=b"mixed"):
    body = b"".join(b"--b\n%b\n" % part for part in parts)
    return b"Content-Type: multipart/%b; boundary=b\n\n%b--b--\n" % (kind, body)


def _image():
    return b"Content-Type: image/png\nContent-Transfer-Encoding: base64\n\n" + base64.encodebytes(
        bytes(5 * _MEGA)
    )


def _styled(text):
    return b"<style>%b</style><p>%b</p>" % (b".a > .b { color: red }\n" * 100_000, text.encode())


def _nested(levels, innermost):
    opening = b"Content-Type: multipart/mixed; boundary=b%d\n\n--b%d\n"
    return b"".join(opening % (level, level) for level in range(levels)) + innermost


PADDINGS = {
    "a large image": lambda text: _multipart(_image(), _PLAIN + text.encode()),
    "an inline image": lambda text: (
        _HTML + b'<img src="data:image/png;base64,%b">%b' % (b"A" * 3 * _MEGA, text.encode())
    ),
    "a long style sheet": lambda text: _HTML + _styled(text),
    "a style sheet in base64": lambda text: _BASE64_HTML + base64.encodebytes(_styled(text)),
    "a style sheet in one base64 line": lambda text: _BASE64_HTML + base64.b64encode(_styled(text)),
    "a long comment": lambda text: _HTML + b"<!--%b-->%b" % (_DECOY * 30_000, text.encode()),
    "hidden text": lambda text: (
        _HTML + b'<div style="display:none">%b</div>%b' % (_DECOY * 30_000, text.encode())
    ),
    "visible text": lambda text: _PLAIN + _DECOY * 30_000 + text.encode(),
    "white space": lambda text: _PLAIN + b" \n" * 100_000 + text.encode() + b"\n" * 100_000,
    "zero-width characters": lambda text: _HTML + b"&zwnj;&nbsp;" * 20_000 + text.encode(),
    "a decoy alternative": lambda text: _multipart(
        _PLAIN + _DECOY * 30_000, _HTML + text.encode(), kind=b"alternative"
    ),
    "decoy parts on both sides": lambda text: _multipart(
        _PLAIN + _DECOY * 30_000, _PLAIN + text.encode(), _PLAIN + _DECOY * 30_000
    ),
    "many small parts": lambda text: _multipart(*[_PLAIN + _DECOY] * 500, _PLAIN + text.encode()),
    "3,000 levels of nesting": lambda text: _nested(3000, _PLAIN + text.encode()),
}
"""Each puts a text behind padding."""

_SHAPES = {
    "3,000 levels of nesting": lambda: _nested(3000, _PLAIN + _DECOY),
    "100,000 forwarded messages": lambda: b"Content-Type: message/rfc822\n\n" * 100_000,
    "100,000 parts": lambda: _multipart(*[_PLAIN + _DECOY] * 100_000),
    "200,000 headers": lambda: b"".join(b"X-Field-%d: value\n" % n for n in range(200_000)),
    "200,000 Received fields": lambda: b"Received: from a by localhost; date\n" * 200_000,
    "200,000 nested tags": lambda: _HTML + b"<div>" * 200_000 + _DECOY + b"</div>" * 200_000,
    "200,000 nested tags, hidden": lambda: (
        _HTML + b"<p hidden>" + b"<b>" * 200_000 + b"</i>" * 200_000
    ),
    "a 20 MB line": lambda: _PLAIN + b"a" * 20 * _MEGA,
    "a 20 MB line of words": lambda: _PLAIN + b"a " * 10 * _MEGA,
    "a 20 MB header line": lambda: b" " + b"=?utf-8?q?a?= " * 1_500_000 + b"\n\n",
    "20 MB of line ends": lambda: _PLAIN + b"\r\n " * 7 * _MEGA,
    "20 MB of near boundaries": lambda: _multipart(_PLAIN + b"--\n" * 7 * _MEGA),
    "unclosed comments": lambda: _HTML + b"<!-- >" * _MEGA,
    "unclosed quotes": lambda: _HTML + b"<a b=\"c='" * _MEGA,
    "unclosed style sheets": lambda: _HTML + b"<p hidden>" + b"<style>.a{" * _MEGA,
    "a million references": lambda: _HTML + b"&abcdefghi" * _MEGA,
    "base64 of padding": lambda: _BASE64_HTML + b"QQ=" * _MEGA,
    "blanks in quoted-printable": lambda: (
        b"Content-Transfer-Encoding: quoted-printable\n\n=" + b" " * 2 * _MEGA
    ),
    "combining marks": lambda: _multipart(*[_PLAIN + "\u0301\u0316".encode() * 20_000] * 64),
    "ligatures that expand": lambda: _multipart(*[_PLAIN + "\ufdfa".encode() * 20_000] * 64),
}
MONSTERS = {name: lambda shape=shape: _SUBJECT + shape() for name, shape in _SHAPES.items()}
"""Each makes a message whose subject starts with "Monster"."""
