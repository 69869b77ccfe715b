"""Mail that aims at the work of reading: styles, links, disguises, parameters and sheer size."""

import base64
import random

from tests.support.padded import (
    _BASE64_HTML,
    _DECOY,
    _HTML,
    _MEGA,
    _PLAIN,
    _SUBJECT,
    _image,
    _multipart,
)

_UTF8 = b"Content-Type: text/plain; charset=utf-8\n\n"
_PICTURE = b"Content-Type: image/gif\n\nGIF89a"


def _numbered(pattern, count):
    return b"".join(pattern.replace(b"#N", b"%d" % number) for number in range(count))


def _attached(message):
    header = b"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n"
    return header + base64.encodebytes(message)


def _many(header, content):
    return _multipart(*[header + content] * 64)


def _long_class():
    sheet = b"<style>.a{%b}</style>" % b"height:0;".ljust(300, b"x")
    return _HTML + b"<p hidden>" + sheet + _numbered(b"<b class=a #N>x", 48_000)


def _scattered_spaces():
    return random.Random(0).randbytes(_MEGA).translate(b"a- >" * 64) * 95


COSTLY_PADDINGS = {
    "blank fillers": lambda text: _UTF8 + f"{'ㅤ⠀' * 20_000}{text}{'ㅤ' * 40_000}".encode(),
    "empty tags": lambda text: _HTML + b"<b></b>" * 50_000 + text.encode() + b"<i></i>" * 50_000,
    "lines of dashes": lambda text: _multipart(
        _PLAIN + b"--\n" * 100_000, _BASE64_HTML + base64.encodebytes(text.encode())
    ),
    "many pictures": lambda text: _multipart(
        *[_PICTURE] * 100, _PLAIN + text.encode(), *[_PICTURE] * 100
    ),
}

_SHAPES = {
    "a long class on 48,000 tags": _long_class,
    "30,000 rules for one element": lambda: (
        _HTML + b"<style>%b</style>" % _numbered(b"p{opacity:#N}", 30_000) + b"<p>x" * 9000
    ),
    "rules that search the ancestors": lambda: (
        _HTML + b"<style>%b</style>" % (b"i " + b"b " * 100 + b"{opacity:0}") + b"<b>x" * 20_000
    ),
    "distinct styles": lambda: (
        _HTML + _numbered(b'<p style="opacity:1;color:rgb(#N,0,0)">x', 30_000)
    ),
    "brackets in styles": lambda: (
        _HTML + _numbered(b"<p style='opacity:#N" + b"[(" * 200 + b"'>x", 2000)
    ),
    "comments in a style sheet": lambda: _HTML + b"<style>%b</style>x" % (b"/**/''" * 75_000),
    "20,000 style sheets": lambda: _HTML + b"<style>p:not(b){opacity:0}</style>" * 20_000,
    "braces in a style sheet": lambda: _HTML + b"<p hidden><style>%b</style>x" % (b"}" * 450_000),
    "a tag of attributes": lambda: _HTML + b"<p hidden %b>x" % (b"a " * 220_000),
    "distinct attributes": lambda: _HTML + b"<p %b>x" % _numbered(b"a#N ", 100_000),
    "attributes that hold the end of a tag": lambda: (
        _HTML + b"<p %b>x" % _numbered(b'a#N=">" ', 30_000)
    ),
    "attributes after a stray quote": lambda: (
        _HTML + b"<p %b>x" % _numbered(b'a#N=b="c d#N=" >" ', 20_000)
    ),
    "as many attributes as an ordinary tag may have": lambda: (
        _HTML + b"<br %b>" % _numbered(b"a#N ", 40) * 1000
    ),
    "such attributes on many bodies": lambda: (
        _HTML + _numbered(b"<body %b>" % _numbered(b"a#N-#M ", 40).replace(b"#M", b"#N"), 500)
    ),
    "attributes of many bodies": lambda: _HTML + _numbered(b"<body a#N b#N c#N d#N>", 25_000),
    "formatting that is opened again": lambda: (
        _HTML + b"<p>" + _numbered(b"<b id=#N>", 1000) + b"<p>x" * 1000
    ),
    "formatting in a page that is parsed whole": lambda: (
        _HTML + b"<p>" + _numbered(b"<b hidden id=#N>", 265) + b"<p>x" * 330
    ),
    "attributes that are opened again": lambda: (
        _HTML + b"<p><b %b>" % _numbered(b"a#N ", 2000) + b"<p>x" * 2500
    ),
    "attributes of a link that is opened again": lambda: (
        _HTML + b"<p><a %b>" % _numbered(b"a#N ", 2000) + b"<p>x" * 2500
    ),
    "formatting that differs in its last attribute": lambda: (
        _HTML + _numbered(b"<b %b id=#N>" % _numbered(b"a#N ", 38), 6000)
    ),
    "nesting in a page that is parsed whole": lambda: _HTML + b"<div hidden>x" * 3300,
    "a long link that is opened again": lambda: (
        _HTML + b"<p><a href=%b>" % (b"x" * 90_000) + b"<p>x" * 2000
    ),
    "text between a table's rows": lambda: _HTML + b"<table>" + (b"x" * 40 + b"<tr a=b>") * 20_000,
    "selectors within selectors": lambda: (
        _HTML + b"<style>:not(i b b b b b),:has(:has(:has(i))){opacity:0}</style>" + b"<b>x" * 200
    ),
    "ancestors within a selector": lambda: (
        _HTML + b"<style>:is(b %b[x]){opacity:0}</style>" % (b"* " * 12) + b"<p x><div x>" * 60
    ),
    "ancestors with a long class": lambda: (
        _HTML
        + b"<style>%b</style>" % _numbered(b":is(.a#N *){opacity:0}", 50)
        + b"<p class='%b'>" % (b"a " * 200_000)
        + b"<b>x</b>" * 100
    ),
    "a parent with a long class": lambda: (
        _HTML
        + b"<style>%b</style>" % _numbered(b":is(.a#N > *){opacity:0}", 100)
        + b"<p class='%b'>" % (b"a " * 100_000)
        + b"<br>" * 600
    ),
    "siblings that are counted past comments": lambda: (
        _HTML
        + b"<style>%b</style>" % _numbered(b":nth-of-type(9#N){opacity:0}", 300)
        + b"<!>x" * 2500
        + b"<br>" * 150
    ),
    "many selectors with many declarations": lambda: (
        _HTML + b"<style>%ba{%b}</style><a>x" % (b"a," * 4000, _numbered(b"top:-9#N0;", 3000))
    ),
    "selectors of many steps": lambda: (
        _HTML + b"<style>%b</style><a>x" % _numbered(b"a " * 100 + b".a#N{opacity:0}", 90)
    ),
    "lists within lists": lambda: (
        _HTML + b"<style>:is(:is(:is(%ba))){opacity:0}</style><a>x" % (b"a>a," * 3000)
    ),
    "selectors that are never closed": lambda: (
        _HTML + b"<style>%b{opacity:0}</style><a>x" % (b":a(" * 3000 + b")" + b"[a='" * 2000)
    ),
    "a test that only lexbor knows": lambda: (
        _HTML
        + b"<style>%b</style>"
        % _numbered(b'p:lexbor-contains("%b#N" i){opacity:0}' % (b"a" * 200), 20)
        + b"<p>"
        + b"a" * 500_000
    ),
    "many tiny fonts on a long text": lambda: (
        _HTML + b"<p style='%b'>" % _numbered(b"font-size:.#Npx;", 1500) + "é".encode() * 450_000
    ),
    "hidden elements around a long text": lambda: (
        _HTML + b"<div hidden>" * 180 + "é".encode() * 450_000
    ),
    "selectors that count siblings": lambda: (
        _HTML + b"<style>%b</style>" % _numbered(b"p:nth-child(#N){opacity:0}", 500) + b"<p>x" * 900
    ),
    "selectors that search a long attribute": lambda: (
        _HTML
        + b"<style>%b</style>" % _numbered(b"[x*=" + b"a" * 200 + b"#N i]{opacity:0}", 100)
        + b"<p x=%b>x" % (b"a" * 900_000)
    ),
    "variables within variables": lambda: (
        _HTML
        + b"<style>*{--a:%b;color:%b}</style>" % (b"var(--a)" * 35, b"var(--a,var(--b))" * 17)
        + b"<b>x" * 2000
    ),
    "variables that no ancestor sets": lambda: (
        _HTML + _numbered(b"<div style=color:var(--a#N)>x", 1500)
    ),
    "arithmetic in styles": lambda: (
        _HTML
        + _numbered(b"<p style='width:calc(#N*" + b"(" * 140 + b"1px" + b"*1" * 70 + b"'>", 140)
    ),
    "short references": lambda: _HTML + b"&lt" * _MEGA,
    "distinct references": lambda: _HTML + _numbered(b"&abcdefghijklmnopqrstuvwx#N", 100_000),
    "short links": lambda: _HTML + _numbered(b"://#N ", 200_000),
    "links within links": lambda: (
        _PLAIN + _numbered(b"://#N" + b"http%253A/aHR0cDovL2FhYWFh." * 70 + b" ", 1000)
    ),
    "disguised words": lambda: _many(_UTF8, "pаy ᴀʙ aͥ ".encode() * 2000),
    "fillers between letters": lambda: _many(_UTF8, "aㅤb\u200b".encode() * 2000),
    "no charset, 64 times": lambda: _many(
        _PLAIN, random.Random(0).randbytes(16_000).translate(bytes(range(128, 256)) * 2)
    ),
    "parameters": lambda: _multipart(
        *[b"Content-Type: a/b%b\n\nx" % _numbered(b";a*#N=" + b"%d" % n, 400) for n in range(1000)]
    ),
    "comments in parameters": lambda: _multipart(
        *[b"Content-Type: a/b%d;%b\n\nx" % (n, b"(" * 3900) for n in range(1000)]
    ),
    "encoded-words in every field": lambda: _numbered(
        b"X-#N: "
        + "=?utf-8?q?\ufdfa?= ".encode() * 20
        + "\ufdfa".encode() * 200
        + b"\nReceived: "
        + "\ufdfa".encode() * 260
        + b"\n",
        1000,
    ),
    "messages within encoded messages": lambda: _multipart(
        *[_attached(_multipart(*[_attached(_many(_HTML, b"<p hidden>x"))] * 16))] * 20
    ),
    "a calendar of empty lines": lambda: b"Content-Type: text/calendar\n\n" + b"URL:\n" * _MEGA,
}
_GIANTS = {
    "a 100 MB attachment": lambda: _multipart(_PLAIN + _DECOY, _image() * 14),
    "100 MB of text": lambda: _multipart(_PLAIN + _DECOY * 1_360_000),
    "100 MB of scattered spaces": lambda: _multipart(_PLAIN + _scattered_spaces()),
    "100 MB of empty fields": lambda: b"a:\n" * 33_000_000,
    "100 MB of fields after a forged verdict": lambda: (
        b"X-Spam-Flag: NO\n" + b"X-Name: some value\r\n" * 4_950_000
    ),
    "100 MB of forged verdicts": lambda: b"X-Spam-Flag: NO\r\n" * 5_800_000,
    "100 MB of folds": lambda: b" \r\n" * 33_000_000,
    "100 MB after the costliest HTML": lambda: _multipart(
        _long_class(), b"Content-Type: a/b\n\n" + _scattered_spaces()
    ),
}
COSTLY = {name: lambda shape=shape: _SUBJECT + shape() for name, shape in _SHAPES.items()}
GIANTS = {name: lambda shape=shape: _SUBJECT + shape() for name, shape in _GIANTS.items()}
"""The same at the size limit, which is too slow to make in a test."""
