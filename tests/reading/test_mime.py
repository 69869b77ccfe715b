"""Our MIME walker and decoders against Python's email package, on well-formed mail."""

from email.header import Header
from email.message import EmailMessage
from email.policy import SMTP, default

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbmilter.message.decoding import decode_header, decode_text, decode_transfer
from nbmilter.message.document import Site
from nbmilter.reading.reader import read_message

TEXTS = st.text("abé会-= \n", max_size=120)


def text_part(text, charset, encoding):
    part = EmailMessage()
    part.set_content(text, charset=charset, cte=encoding)
    return part


def image_part(content):
    part = EmailMessage()
    part.set_content(content, "image", "png")
    return part


def multipart(children):
    part = EmailMessage()
    part.make_mixed()
    part.set_payload(children)
    return part


def forwarded(child):
    part = EmailMessage()
    part.set_content(child)
    return part


TREES = st.recursive(
    st.builds(
        text_part,
        TEXTS,
        st.sampled_from(["utf-8", "gb18030"]),
        st.sampled_from(["8bit", "base64", "quoted-printable"]),
    )
    | st.builds(image_part, st.binary()),
    lambda parts: st.lists(parts, min_size=1, max_size=3).map(multipart) | parts.map(forwarded),
    max_leaves=8,
)


@given(TREES, st.sampled_from([SMTP, default]))
def test_text_parts_are_those_that_the_email_package_finds(tree, policy):
    texts = [part.get_content() for part in tree.walk() if part.get_content_maintype() == "text"]
    expected = "\n".join(" ".join(text.split()) for text in texts if text.strip())
    assert read_message(tree.as_bytes(policy=policy), Site()).document.text == expected


@given(st.text("abé会_?= ", min_size=1, max_size=200), st.sampled_from(["utf-8", "gb18030"]))
def test_encoded_words_decode_to_what_was_encoded(text, charset):
    assert decode_header(Header(text, charset).encode().encode()) == text


def test_text_between_encoded_words_is_kept():
    assert decode_header(b"Re: =?latin1?q?caf=E9?= and =?utf-8*en?B?dGVh?=!") == "Re: café and tea!"


@pytest.mark.parametrize(
    ("encoded", "decoded"),
    [
        (b"YWJj\n\nZGVm\n", b"abcdef"),
        (b"YW Jj!ZGVmZ", b"abcdef"),
        (b"YWJj\n-- \nThe list", b"abc\n-- \nThe list"),
        (b"YWJj\n\nSent by the list", b"abc\n\nSent by the list"),
    ],
)
def test_damaged_base64(encoded, decoded):
    assert decode_transfer(encoded, b"base64") == decoded


@pytest.mark.parametrize("label", [b"", b"us-ascii", b"hex", b"zlib", b"idna", b"\xff\0"])
def test_a_label_that_names_no_charset_means_utf8(label):
    assert decode_text("café".encode(), label) == "café"


@pytest.mark.parametrize("content_type", [b"((a text/html", b"(a (b) text/html"])
def test_a_type_within_an_unclosed_comment_is_no_type(content_type):
    message = read_message(b"Content-Type: %b\n\n<b>bold</b>" % content_type, Site())
    assert message.document.text == "<b>bold</b>"
