"""Of the parts that stand for each other, only the one that a person sees is read."""

import base64
import itertools

import pytest

from nbmilter.message.document import Site
from nbmilter.reading.reader import read_message

BOUNDARIES = itertools.count()


def part(media_type, content):
    return f"Content-Type: {media_type}\n\n{content}"


def multipart(kind, *parts):
    boundary = f"b{next(BOUNDARIES)}"
    body = "".join(f"--{boundary}\n{each}\n" for each in parts)
    return part(f"multipart/{kind}; boundary={boundary}", f"{body}--{boundary}--\n")


def alternative(*parts):
    return multipart("alternative", *parts)


def encoded_message(message):
    content = base64.encodebytes(message.encode()).decode()
    return "Content-Transfer-Encoding: base64\n" + part("message/rfc822", content)


def read(message):
    return read_message(message.encode(), Site()).document


SHOWN = part("text/html", "<p>shown <a href=https://shown.example/></a>")
PLAIN_DECOY = part("text/plain", "decoy https://decoy.example/")
HTML_DECOY = part("text/html", "<p class=decoy>decoy")
PLAIN = part("text/plain", "plain")
PICTURE = part("image/gif", "GIF89a\0")
INVITATION = part("text/calendar", "BEGIN:VCALENDAR\nSUMMARY:invitation\nEND:VCALENDAR")
ATTACHED = "Content-Disposition: attachment\n"

PADDED = {
    "one": alternative(PLAIN_DECOY, SHOWN),
    "forty": alternative(*[PLAIN_DECOY] * 40, SHOWN),
    "more than are read": alternative(*[PLAIN_DECOY] * 100, SHOWN, *[PLAIN_DECOY] * 100),
    "after the page": alternative(SHOWN, PLAIN_DECOY),
    "earlier pages": alternative(HTML_DECOY, HTML_DECOY, SHOWN),
    "of other types": alternative(
        SHOWN, part("text/x-amp-html", "decoy"), part("text/x-a", "decoy")
    ),
    "with names": alternative(part("text/plain; name=a.txt", "decoy"), SHOWN),
    "called attachments": alternative(SHOWN, ATTACHED + PLAIN_DECOY),
    "nested": alternative(
        alternative(PLAIN_DECOY, HTML_DECOY),
        multipart("mixed", PLAIN_DECOY, PLAIN_DECOY),
        multipart("related", alternative(PLAIN_DECOY, SHOWN), PICTURE),
    ),
    "a message": alternative(SHOWN, part("message/rfc822", HTML_DECOY)),
    "within a message": part("message/rfc822", alternative(PLAIN_DECOY, SHOWN)),
    "within an encoded message": multipart(
        "mixed", encoded_message(alternative(PLAIN_DECOY, SHOWN))
    ),
    "related to the page": multipart("related", SHOWN, PLAIN_DECOY, HTML_DECOY),
    "before the named root": multipart(
        'related; start="<a>"', HTML_DECOY, "Content-ID: <a>\n" + SHOWN
    ),
    "after the last boundary": part(
        "multipart/alternative; boundary=b", f"--b\n{SHOWN}\n--b--\n--b\n{HTML_DECOY}\n--b--\n"
    ),
    "behind an empty page": alternative(PLAIN_DECOY, SHOWN, part("text/html", " ")),
}


@pytest.mark.parametrize("name", PADDED)
def test_a_part_that_is_not_shown_is_not_read(name):
    document = read(PADDED[name])
    assert (document.text, document.links) == ("shown", "shown.example/")
    assert "decoy" not in document.html


@pytest.mark.parametrize("page", ["", "<html><body>&nbsp;&zwnj;</body></html>", "<img src=cid:a>"])
def test_plain_text_stands_in_for_a_page_without_words(page):
    related = multipart("related", part("text/html", page), PICTURE)
    footer = part("text/plain", "footer")
    document = read(multipart("mixed", alternative(PLAIN_DECOY, PLAIN, related), footer))
    assert document.text == "plain\nfooter"
    assert ("<img" in document.html) == ("<img" in page)


@pytest.mark.parametrize(
    ("message", "text"),
    [
        (alternative(PLAIN), "plain"),
        (alternative(PLAIN, PICTURE), "plain"),
        (alternative(INVITATION), "invitation"),
        (alternative(PLAIN, INVITATION), "plain\ninvitation"),
        (alternative(PLAIN, SHOWN, *[INVITATION] * 40), "shown\ninvitation"),
        (alternative(SHOWN, ATTACHED + part("text/html", "attached")), "shown\nattached"),
        (alternative(SHOWN, part("application/x-a; name=a.htm", "attached")), "shown\nattached"),
        (alternative(PLAIN_DECOY, multipart("mixed", SHOWN, PICTURE, SHOWN)), "shown\nshown"),
        (multipart("mixed", PLAIN, SHOWN), "plain\nshown"),
        (multipart("related", PLAIN, SHOWN), "plain\nshown"),
        (multipart("mixed", alternative(PLAIN_DECOY, SHOWN), PLAIN), "shown\nplain"),
    ],
    ids=itertools.count(),
)
def test_all_that_a_reader_is_offered_is_read(message, text):
    assert read(message).text == text


def test_a_preheader_is_all_that_is_lost_of_a_newsletter():
    page = """<style>@media (max-width:600px){.wide{display:none} .narrow{display:block!important}}
        @media (prefers-color-scheme:dark){p{color:#fff!important}}</style>
        <div style="display:none;max-height:0;overflow:hidden">preview</div>
        <p class=wide>wide</p><p class=narrow style="display:none">narrow</p>"""
    document = read(alternative(PLAIN, part("text/html", page)))
    assert document.text == "wide narrow"
    assert document.html.startswith("preview")
