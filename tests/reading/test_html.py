from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbmilter.reading.css import Budget
from nbmilter.reading.html import read_html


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
        "<STYLE>@MEDIA ALL{P.Xy{DISPLAY:NONE}}</STYLE><P CLASS=Xy>decoy</P>",
        "<style>p#x, i{display:none}</style><p id=x>decoy</p><i>decoy</i>",
        '<style>@media print{b{top:0}}/*}*/.x{opacity:0}</style><p class="a b c x">decoy</p>',
        "<style>@media screen{div > p .x{opacity:0}}</style><div><p><b><i class=x>decoy</i></div>",
        "<p class=x>decoy</p><style><!-- body .x{font:0/0 a} --></style>",
        '<style>.x{display:none!important}</style><p class=x style="display:block">decoy</p>',
        "<style>#y{display:none} .x{display:block}</style><p class=x id=y>decoy</p>",
        '<p style="display:/**/n\\6f ne">decoy</p>',
        "<p style = 'display&#58;none'>decoy</p>",
        '<p style="color:transparent">decoy</p>',
        '<p style="color:rgba(0,0,0,0)">decoy</p>',
        '<p style="color:hsl(0,0%,100%)">decoy</p>',
        '<div style="background:#036"><p style="color:rgb(0,51,102)">decoy</p></div>',
        "<table bgcolor=000000><tr><td><font color=#010101>decoy</font></table>",
        "<style>.x{color:red;background:red}</style><p class=x>decoy</p>",
        '<p style="font-size:20%"><b style="font-size:.5em">decoy</b></p>',
        '<p style="font-size:0"><b style="font-size:2em">decoy</b></p>',
        '<p style="overflow:hidden;width:0">decoy</p>',
        '<p style="position:absolute;clip:rect(0 0 0 0)">decoy</p>',
        '<p style="transform:scale(0)">decoy</p>',
        "<style>div[x]{display:none}</style><div x>decoy</div>",
        "<style>[title^='a, b]' i]{font-size:0}</style><p title='A, b]c'>decoy</p>",
        "<style>i + p, u ~ p{display:none}</style><i></i> <p>decoy</p><u></u><br><p>decoy</p>",
        "<style>li:nth-child(2n + 1){opacity:0}</style><ul><li>decoy<li><li>decoy</ul>",
        "<style>p:not(.a, .b){color:#fff}</style><p>decoy</p>",
        "<style>p:has(> br){display:none}</style><p>decoy<br></p>",
        "<style>:is(p, li):where(.x){display:none}</style><p class=x>decoy</p>",
        "<style>:root div div > * b{display:none}</style><div><div><p><b>decoy</b></div></div>",
        "<style>.\\31 a{display:none}</style><p class=1a>decoy</p>",
        "<style>p[x]{display:none} p{display:block}</style><p x>decoy</p>",
        "<style>@media (min-width:1px){p{display:none}}</style><p>decoy</p>",
        "<style>@media not print{p{display:none}}</style><p>decoy</p>",
        "<style>@layer a{p{display:none}}</style><p>decoy</p>",
        "<style>p{display:none} @media (max-width:9px){p{display:block}}</style><p>decoy</p>",
        '<p style="background:rgba(255,0,0,0);color:white">decoy</p>',
        '<p style="background:rgba(0,0,0,.5);color:gray">decoy</p>',
        "<p><font color=white>decoy<p>decoy</font></p>",
        '<p style="font-size:calc(0px)">decoy</p>',
        '<p style="font-size:calc((1in - 90px) / 2 - 1px * 2)">decoy</p>',
        '<p style="opacity:clamp(0, 1 - 1, 1)">decoy</p>',
        '<p style="position:absolute;left:min(1px, calc(-1 * 9999px))">decoy</p>',
        '<p style="--x:none;display:var(--x)">decoy</p>',
        '<p style="visibility:VAR(--unset, hidden)">decoy</p>',
        "<style>:root{--A:var(--b);--b:0}p{font-size:calc(var(--A) * 9px)}</style><p>decoy</p>",
        '<div style="--c:#036;background:var(--c)"><p style="color:#036">decoy</p></div>',
        '<div style="--c:white"><p style="color:var(--c)">decoy</p></div>',
        "<style>p{display:none;b{color:red}}</style><p>decoy</p>",
        "<style>p/**/[x='a::b'], :dir(rtl), ::selection{display:none}</style><p x=a::b>decoy</p>",
        "<style>:is(div p){display:none}</style><div><p>decoy</p></div>",
        "<style>p{display:none} [x]:hover, .a:hover p{display:block}</style><p>decoy</p>",
        "<style>::selection,::-webkit-resizer{background:red}</style><p style=color:#fff>decoy</p>",
        "<style>p{opacity:0} @keyframes a{50%{opacity:1}}</style><p>decoy</p>",
        "<style>@media screen\nand (min-height:1em){p{display:none}}</style><p>decoy</p>",
        "<style>p, :disabled, a:not(:hover){display:none}</style><p>decoy</p>",
        '<div style="position:relative;margin-top:-1px;background:0 0;color:white">decoy</div>',
        '<table style="transform:scale(0)"><tr><td>decoy</table>',
        '<p style="margin:0 0 0 -9999px">decoy</p>',
        '<p style="transform:translateX(-9999px)">decoy</p>',
        '<p style="text-indent:-9999px"><b>decoy</b></p>',
        '<p style="height:0;overflow-y:auto;padding:1px 20px;min-width:100%">decoy</p>',
        f'<p style="display:{" " * 400}none">decoy</p>',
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
        '<table><td bgcolor="#003366"><font color="white">text</font></td>',
        '<div style="color:#fff"><a style="color:#00f">text</a></div>',
        '<p style="font-size:0.9em;opacity:0.8;overflow:hidden;line-height:0">text</p>',
        '<img style="display:none"><input type="hidden">text',
        '<!-- <p style="display:none"> -->text',
        '<style>@media (max-width:9px) { .x { display:none } }</style><p class="x">text</p>',
        '<p title="a hidden b" data-style="display:none" class="color:white">text</p>',
        '<a href="https://a.example/?display:none">text</a>',
        "<p style=\"font-family:'a;display:none;'\">text</p>",
        '<p style="/*display:none*/ x-display:none; background:url(a;display:none;)">text</p>',
        '<p style="display:none;display:block">text</p>',
        '<p style="display:block" style="display:none">text</p>',
        '<p style="display:none x; left:-9999px; height:0">text</p>',
        '<p hidden style="display:block">text</p>',
        '<p style="visibility:hidden"><b style="visibility:visible">text</b></p>',
        '<p style="font-size:0"><font size=3>text</font></p>',
        '<p style="font-size:0"><b style="font:bold large a">text</b></p>',
        '<p style="color:white"><a href=x>text</a></p>',
        '<p style="color:white;background:url(a.png)">text</p>',
        '<p style="color:white;background:linear-gradient(red,blue)">text</p>',
        '<p style="color:white;background:var(--a)">text</p>',
        "<table background=a.png><tr><td><font color=white>text</table>",
        "<div><table bgcolor=navy><tr><td></div><font color=white>text</table>",
        "<style>body{background:black} p{color:white}</style><p>text",
        '<style>.x{display:none}</style><p class=x style="display:block">text</p>',
        "<style>.x{display:none} @media (width<480px){.x{display:block}}</style><p class=x>text",
        "<style>b.x,.x.y,div .x,.x:hover,.x[a],.x::after,i+.x{opacity:0}</style><p class=x>text",
        "<style>div > .x{display:none}</style><div><p><b class=x>text",
        '<p style="font-size:calc(1px + 1em)">text</p>',
        '<p style="font-size:calc(0);opacity:calc(1 / 0)">text</p>',
        '<p style="font-size:max(1px, 12px);overflow:hidden;width:calc(100% - 600px)">text</p>',
        '<i style="--x:none"></i><p style="display:var(--x)">text</p>',
        '<p style="--X:none;display:var(--x)">text</p>',
        '<p style="--x:var(--x);display:var(--x)">text</p>',
        '<div style="--a:var(--b);--b:block"><p style="--b:none;display:var(--a)">text',
        "<style>p{--x:none;display:var(--x)} p:hover{--x:block}</style><p>text",
        '<div style="--c:navy;background:var(--c)"><p style="color:white">text',
        '<style type="text/plain">p{display:none}</style><p>text',
        '<style media="print">p{display:none}</style><p>text',
        '<style>/* p{display:none} */ a{content:"} p{display:none}"}</style><p>text',
        '<style></style><script>"<style>p{display:none}"</script><p>text',
        '<p style="display:none"><div>text</div>',
        "<ul><li hidden><li>text</ul>",
        "<table><tr><td hidden><b><td>text</table>",
        "<STYLE>.X{display:none}</STYLE><p class=x>text",
        f'<p style="display:none;display:{" " * 400}block">text',
        "<table bgcolor=black><font color=black>text</font></table>",
        "<table hidden><tr>text</table>",
        "<scripted>text</scripted>",
        "<frameset>text",
        "<style>p{display:none} p:unheard-of{display:block}</style><p>text",
        "<style>p{display:none} .a★{display:block}</style><p class=a★>text",
        "<desc>text</desc>",
        "<style>p[x=a], p:not([x]), i + p{display:none}</style><i></i><b></b><p x=b>text",
        "<style>p, p:unheard-of{display:none}</style><p>text",
        "<style>p{display:none} p[x]{display:block}</style><p x>text",
        "<style>p{display:none} :checked ~ p{display:block}</style><input type=radio><p>text",
        "<style>@media (min-width:600px){p[x]{display:none}}</style><p x>text",
        "<style>@media (prefers-color-scheme:dark){p{color:#fff;display:none}}</style><p>text",
        "<style>[data-ogsc] p{color:#fff}</style><p>text",
        "<style>p[x]{background:navy}</style><p x style=color:white>text",
        '<div style="text-shadow:0 0 2px red"><p style="background:red;color:red">text',
        "<style>p{display:none} p{@media (max-width:600px){display:block}}</style><p>text",
        "<style>p{background:navy;a{color:red}}</style><p style=color:white>text",
        "<style>.a p{display:none} .a.b{p{display:block}}</style><div class='a b'><p>text",
        "<style>p{display:block} @layer a{p.x{display:none}}</style><p class=x>text",
        "<style>.x.x{display:block} :is(.x, .y, .z){display:none}</style><p class=x>text",
        "<style>p:lexbor-contains('text'){display:none}</style><p>text",
        "<style>p, #1a{display:none} p, a >{opacity:0} a{};p{font-size:0}</style><p>text",
        "<style>p, a::before b{display:none} p, :hover(){opacity:0}</style><p>text",
        "<style>p::before{background:navy;display:none}</style><p style=color:white>text",
        "<table><td bgcolor=navy style='background:003366;color:white'>text",
        '<table style="height:1px;overflow:hidden"><tr style="height:0;overflow:hidden"><td>text',
        '<p style="width:0;min-width:100%;overflow:hidden">text',
        '<p style="height:0;overflow:hidden;overflow-x:visible;overflow-y:visible">text',
        '<div style="text-indent:-9999px"><p style="text-indent:0">text',
        '<p style="margin:0 -9999px;padding:0 9999px;transform:translateZ(-9999px)">text',
        '<p style="height:0;overflow-x:clip">text',
        '<p style="color:white;text-shadow:0 0 2px red;background-clip:padding-box">text',
        '<p style="background:linear-gradient(red,blue) text;color:transparent">text',
        '<img src=a><p style="color:white;margin:-100px 0 0">text',
        '<p style="background:url(a);background-clip:text"><b style="color:transparent">text',
    ],
)
def test_text_that_only_looks_hidden_is_seen(source):
    assert seen(source) == "text"
    assert not read_html(source).hidden_text.strip()


def test_a_page_that_seems_all_hidden_is_read_in_order():
    page = "<p style=color:white>Dear <b>Ann</b>, it is<p hidden>due</p>&zwnj;"
    assert seen(page) == "Dear Ann, it is due \u200c"
    assert seen(f"{page}&raquo;") == "\u200c»"


def test_a_long_striped_table_is_within_the_budget():
    rows, budget = "<tr><td>a<td>b" * 700, Budget()
    sheet = "<style>tr:nth-child(2n + 1){background:navy;color:white}</style>"
    assert read_html(f"{sheet}<table>{rows}</table>", budget).text.count("a") == 700
    assert not budget.is_spent


@pytest.mark.parametrize("tag", ["template", "title", "iframe", "noembed", "script"])
def test_some_elements_are_never_shown(tag):
    assert seen(f"before <{tag}>decoy</{tag}> after") == "before after"


def test_a_hidden_style_sheet_is_no_hidden_text():
    assert not read_html('<style style="display:none">p{top:0}</style>text').hidden_text


def test_a_long_page_of_ordinary_tags_is_parsed_whole():
    """In pieces, a selector that asks about siblings could hide nothing."""
    page = f"<style>hr + p{{display:none}}</style>{'word ' * 9000}<hr class='a'><p>decoy"
    assert "decoy" not in seen(page)


@pytest.mark.parametrize("tag", ["a", "b"])
def test_attributes_that_would_be_copied_into_every_block_are_not_parsed_whole(tag):
    """Parsed whole, these 20 KB would take most of a gigabyte. Siblings count only then."""
    assert "decoy" in seen(
        f"<style>hr + p{{display:none}}</style><p><{tag} {numbered('a{} ', 2000)}>"
        f"{'<p>x' * 2500}<hr><p>decoy"
    )


def test_a_hidden_block_does_not_break_a_word():
    assert seen("jack<div hidden>decoy</div>pot") == "jackpot"


def test_beyond_the_budget_of_work_text_is_seen():
    costly = "".join(f'<i style="opacity:1.{number}"></i>' for number in range(9000))
    assert seen(f"<p hidden>decoy</p>{costly}<p hidden>text</p>") == "text"


def numbered(pattern, count):
    return "".join(pattern.format(number) for number in range(count))


TOO_COSTLY_TO_PARSE_WHOLE = {
    "nesting": "<div>" * 20_000,
    "attributes": f"<br {numbered('a{} ', 20_000)}>",
    "formatting": f"<p>{numbered('<b id={}>', 1000)}{'<p> ' * 200}",
    "empty elements": "<b></b>" * 10_000,
    "a comment": f"<!--<p {'a ' * 100_000}-->",
}


@pytest.mark.parametrize("padding", TOO_COSTLY_TO_PARSE_WHOLE)
@pytest.mark.parametrize(
    "layout",
    [
        "<style>p[x]{display:none}</style>PADDING<p x>decoy</p>text",
        "text<div x>PADDING decoy</div><style>div[x]{display:none}</style>",
        "<div style=background:navy>PADDING<p style=color:white>text",
        "<p style=color:white>text</p>PADDING<body bgcolor=navy>",
        "<style>u{display:none} hr ~ u, hr ~ * u{display:block}</style><hr>PADDING<u>text",
        "<style type='a/b'>p{display:none}</style><style media = print>p{opacity:0}</style>"
        "PADDING<p>text",
        "<textarea><!--</textarea>PADDING text",
        "<style type='text/css'/>p{display:none}</style>PADDING<p>decoy</p>text",
        "<svg><title/><style/></svg>PADDING text",
    ],
)
def test_costly_markup_neither_hides_text_nor_shows_filler(layout, padding):
    source = layout.replace("PADDING", TOO_COSTLY_TO_PARSE_WHOLE[padding])
    in_a_box = "<!-- " if layout.startswith("<textarea>") else ""
    assert seen(f"first {source}") == f"first {in_a_box}text"


@pytest.mark.parametrize(
    "table",
    [
        "<p><font face=a></p><table bgcolor=navy><tr><td></td></tr><tr><td style=color:white>",
        "<table><tr bgcolor=navy><font face=a><td></td><td style=color:white>",
        "<table><div hidden><b></b><tr><td>",
    ],
)
def test_a_table_stays_open_wherever_the_page_is_cut(table):
    for tags_before in range(188, 200):
        page = f"first {'<br>' * tags_before}{table}text</table>{'<div></div>' * 4000}"
        assert seen(page) == "first text"


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_a_page_in_pieces_has_the_text_of_the_whole(source):
    padded = f"<!--<p {'a ' * 9000}-->{'<i></i>' * 95}{source}"
    assert "".join(seen(padded).split()) == "".join(seen(source).split())


TOKENS = """<style> </style> <p </p> <td> <table> </table> <li> > style=" " ' { } ( ) [ ] ; : , . *
    /* */ \\ @media color: background: font: font-size: opacity: clip:rect( rgb( lab( color( hsl( 0
    1e999 -1 % em #fff none inherit currentcolor !important p x bgcolor= class=x
    --a: var(--a) calc( min( + - / \0"""
CSS = [*TOKENS.split(), " "]


@given(st.lists(st.sampled_from(CSS), max_size=40).map("".join))
def test_no_style_takes_away_the_text_before_it(source):
    page = read_html(f"first<p style='{source}'>a<style>{source}</style>{source}")
    assert page.text[:5] == "first"


def test_a_lone_surrogate_in_a_selector_is_no_error():
    assert seen(f"<!--<p {'a ' * 9000}--><style>\ud800{{opacity:0}}</style>text") == "text"


def test_a_reference_with_thousands_of_digits_is_read():
    assert seen(f"&#{'0' * 5000}65; &#{'9' * 5000};") == "A \ufffd"
