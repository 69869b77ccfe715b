from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbmilter.mail.html import read_html


def seen(source):
    return " ".join(read_html(source).text.split())


class PlainReader(HTMLParser):
    text = ""

    def handle_starttag(self, tag, attributes=()):
        self.text += " " if tag in ("p", "td", "br") else ""

    handle_endtag = handle_starttag

    def handle_data(self, data):
        self.text += "" if self.cdata_elem else data


PIECES = [
    *("word", " ", "1 < 2 ", "a > b", "&amp;", "&eacute;", "&#x41;", "&nbsp;", "it's"),
    *("<p>", "</P>", "<TD width=5>", "<br/>", "<b>", "</b>", "<o:p>", "<!DOCTYPE html>"),
    *('<img alt="a > b">', "<a title='<!--' href=x>", "<!-- <p>a-b -> c -->"),
    *("<style>a > b {}</style>", "<SCRIPT>if (a<b) '<p>'</SCRIPT>"),
]


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_text_is_what_the_standard_parser_finds(source):
    reference = PlainReader()
    reference.feed(source)
    reference.close()
    assert seen(source) == " ".join(reference.text.split())


@pytest.mark.parametrize(
    "hidden",
    [
        '<div style="DISPLAY: none">decoy <div>decoy</div> decoy</div>',
        '<span style="visibility:hidden">decoy</span>',
        '<span style="opacity:0">decoy</span>',
        '<span style="font-size:0">decoy</span>',
        '<span style="font-size: 1px">decoy <b>decoy</b></span>',
        '<div style="position:absolute;left:-9999px">decoy</div>',
        '<div style="max-height:0;overflow:hidden">decoy</div>',
        "<div hidden>decoy</div>",
        '<font color="#FFFFFF">decoy</font>',
        '<body bgcolor="#ffffff"><p style="background: white; color:white">decoy</p>',
        '<style>.x { display:none }</style><p class="x">decoy</p>',
        '<p style="display:none">decoy<p>',
        "<template>decoy</template>",
    ],
)
def test_hidden_text_is_set_apart(hidden):
    source = f"before {hidden} after"
    assert seen(source) == "before after"
    assert "decoy" in read_html(source).hidden_text


@pytest.mark.parametrize(
    "source",
    [
        '<td style="font-size:0px"><div style="font-size:13px">text</div></td>',
        '<td bgcolor="#003366"><font color="white">text</font></td>',
        '<div style="color:#fff"><a style="color:#00f">text</a></div>',
        '<p style="font-size:0.9em;opacity:0.8;overflow:hidden;line-height:0">text</p>',
        '<img style="display:none"><input type="hidden">text',
        '<!-- <p style="display:none"> -->text',
        '<style>@media (max-width:9px) { .x { display:none } }</style><p class="x">text</p>',
    ],
)
def test_text_that_only_looks_hidden_is_seen(source):
    assert seen(source) == "text"


def test_a_reference_with_thousands_of_digits_is_read():
    assert seen(f"&#{'0' * 5000}65; &#{'9' * 5000};") == "A \ufffd"
