"""Attachments, charsets and MIME parameters, as mail readers treat them."""

import base64
import quopri

import pytest

from nbmilter.message.document import Site
from nbmilter.reading.reader import read_message

CALENDAR = (
    b"BEGIN:VCALENDAR\r\nUID:1\r\nSUMMARY;LANGUAGE=en:Pay\\nthe f\r\n ee\r\nEND:VCALENDAR\r\n"
)
MESSAGE = b"From: a@example.net\r\nSubject: Hi\r\nContent-Type: text/html\r\n\r\n<p>Pay the fee"


def read(raw):
    return read_message(raw, Site()).document


def encoded(content_type, content):
    header = b"Content-Type: %b\nContent-Transfer-Encoding: base64\n\n" % content_type
    return header + base64.encodebytes(content)


@pytest.mark.parametrize(
    ("content_type", "content"),
    [
        (b"application/octet-stream; name=a.HTM", b"Pay <b>the</b> fee"),
        (b"application/octet-stream", b"\n<!DOCTYPE html><title>x</title>Pay the fee"),
        (b"application/pdf; name=a.pdf", b"<html>Pay the fee"),
        (b"image/png", "<html>Pay the fee".encode("utf-16")),
        (b"text/plain; name=a.html", b"Pay <b>the</b> fee"),
        (b'a/b; name="%b.html"' % (b"a" * 900), b"Pay <b>the</b> fee"),
        (b"application/xhtml+xml", b"Pay <b>the</b> fee"),
        (
            b"a/b",
            b'<?xml version="1.0"?><svg><text>Pay</text><text><![CDATA[the fee]]></text></svg>',
        ),
        (b"image/svg+xml", b'<svg><g display="none"><text>a</text></g><text>Pay the fee</text>'),
        (b"application/octet-stream", CALENDAR),
        (b"application/ics", CALENDAR),
        (b"text/calendar", b'BEGIN:VEVENT\nX-ALT-DESC;A="b:c":<p>Pay&nbsp\\;the fee</p>\n'),
        (b"application/octet-stream; name=a.eml", MESSAGE),
        (b"application/octet-stream", MESSAGE),
        (b"message/global", MESSAGE),
        (b"message/rfc822", encoded(b"message/rfc822", encoded(b"a/b; name=a.eml", MESSAGE))),
        (b"application/octet-stream; name=a.txt", b"Pay the fee"),
    ],
    ids=lambda value: value[:30].decode("latin-1"),
)
def test_an_attachment_is_read_whatever_type_it_claims(content_type, content):
    assert read(encoded(content_type, content)).text == "Pay the fee"


@pytest.mark.parametrize(
    ("content_type", "content"),
    [
        (b"application/pdf", b"%PDF-1.7 Pay the fee"),
        (b"application/octet-stream; name=a.html", b"PK\3\4\0\0Pay the fee"),
        (b"application/ms-tnef; name=winmail.dat", b"x\x9f>\x22\0\0<html>Pay the fee"),
        (b"application/pkcs7-mime; name=smime.p7m", b"0\x80\x06\tPay the fee"),
    ],
)
def test_other_formats_give_only_their_type_and_name(content_type, content):
    assert read(encoded(content_type, content)).text == ""


def test_a_message_in_quoted_printable_is_decoded_before_it_is_parsed():
    header = b"Content-Type: message/rfc822\nContent-Transfer-Encoding: quoted-printable\n\n"
    inner = b'Content-Type: multipart/mixed; boundary="=_b"\n\n--=_b\n\nPay the fee\n--=_b--\n'
    assert read(header + quopri.encodestring(inner)).text == "Pay the fee"


def test_only_the_digests_own_parts_are_messages_by_default():
    inner = b"Content-Type: multipart/mixed; boundary=i\n\n--i\n\nNote: one\n--i--\n"
    raw = (
        b"Content-Type: multipart/digest; boundary=d\n\n--d\n\n%b--d\n\nTo: a\n\ntwo\n--d--" % inner
    )
    assert read(raw).text == "Note: one\ntwo"


@pytest.mark.parametrize(
    ("parameters", "text"),
    [
        (b'; Format="Flowed"; DelSp=Yes', "> a meeting at noon -- Dana"),
        (b"; format=flowed", "> a meet > ing at noon -- Dana"),
    ],
)
def test_flowed_text(parameters, text):
    body = b"> a meet \r\n> ing at  \r\n> noon\r\n-- \r\nDana"
    expected = text if b"DelSp" in parameters else text.replace("at noon", "at > noon")
    assert read(b"Content-Type: text/plain%b\n\n%b" % (parameters, body)).text == expected


@pytest.mark.parametrize(
    "content_type",
    [
        b'multipart/mixed; a="\\"; boundary=x"; boundary="a b"',
        b'multipart/mixed (boundary=x); boundary = (why) "a b"',
        b'(why) Multipart / Mixed; BOUNDARY="a\n b"',
        b'multipart/mixed; xboundary=x; boundary="a b"; boundary=y',
        b'multipart/mixed; boundary*1=" b"; boundary*0=a',
        b"multipart/mixed; boundary*=us-ascii'en'a%20b",
        b"multipart/mixed; boundary=a b",
        b'multipart/mixed charset=utf-8 boundary="a b"',
        b'multipart/mixed; boundary="a b"\nContent-Disposition: inline; boundary*=x',
    ],
)
def test_the_boundary_is_found(content_type):
    raw = b"Content-Type: %b\n\n--a b\n%b--a b--\n" % (content_type, encoded(b"text/plain", b"Hi"))
    assert read(raw).text == "Hi"


RUSSIAN = "Счёт за март оплачен полностью, спасибо"


@pytest.mark.parametrize(
    ("content_type", "markup", "codec"),
    [
        (b"text/plain; charset=koi8-r", "", "utf-8-sig"),
        (b"text/plain; charset=utf-8", "", "utf-16"),
        (b"text/html; charset=latin1", "", "utf-32"),
        (b"text/html; charset=koi8-r (Cyrillic)", "<meta charset=windows-1251>", "koi8-r"),
        (b"text/html", "<META CHARSET='x-mac-cyrillic'>", "mac-cyrillic"),
        (b"text/html; charset=us-ascii", '<meta content="text/html; charset=ibm866">', "cp866"),
        (b"text/html", "<!-- <meta charset=koi8-r> --><meta charset=iso-8859-5>", "iso8859-5"),
        (b"text/html", "<meta charset=utf-16>", "utf-8"),
        (b"image/svg+xml", '<?xml version="1.0" encoding="iso-8859-5"?>', "iso8859-5"),
        (b"text/plain", "", "cp1251"),
        (b"text/plain; charset=unknown-8bit", "", "koi8-r"),
    ],
)
def test_the_mark_wins_then_the_label_then_the_markup(content_type, markup, codec):
    assert read(encoded(content_type, (markup + RUSSIAN).encode(codec))).text == RUSSIAN


@pytest.mark.parametrize(
    ("text", "codec"),
    [
        ("Le déjeuner est prévu à midi, près de l'hôtel", "cp1252"),
        ("请查收本月的发票,如有问题请联系我们", "gbk"),
        ("お問い合わせありがとうございます。見積書を送ります。", "iso2022_jp"),
        ("お問い合わせありがとうございます。見積書を送ります。", "cp932"),
        ("주문하신 상품은 내일 도착합니다", "cp949"),
        ("会議は明日です。" * 50, "utf-8"),
    ],
    ids=lambda value: value[:10],
)
def test_undeclared_text_is_detected_in_the_subject_and_deep_in_the_body(text, codec):
    content = text.encode(codec)
    document = read(b"Subject: %b\n\n%b%b" % (content[:600], b"Hello\n" * 500, content))
    assert document.text.endswith(text)
    assert document.subject == text[:200]


@pytest.mark.parametrize("content", [b"Hi \x1b.J\x1bNa", b"Hi \x1b$B\x1b(B\x1b.J\x1bNa\xff"])
def test_escapes_that_crash_pythons_iso2022_jp_2_codec_are_read(content):
    assert read(b"\n" + content).text.startswith("Hi")
