import base64
from urllib.parse import quote

import pytest

from nbmilter.message.document import Site
from nbmilter.reading.links import hosts
from nbmilter.reading.reader import read_message

REAL = "https://real.example/claim?id=7"
ESCAPED = quote(REAL, safe="")


def hosts_in(markup):
    return hosts(
        read_message(b"Content-Type: text/html\n\n" + markup.encode(), Site()).document.links
    )


@pytest.mark.parametrize(
    "path",
    [
        f"?url={ESCAPED}&amp;data=05",
        f"?tenant={'7f' * 300}&u={ESCAPED.lower()}",
        f"url?q={REAL}",
        f"?url={quote('https://second.example/?to=' + ESCAPED, safe='')}",
        f"L0/{quote(REAL, safe=':')}/1/0100",
        "v2/url?u=https-3A__real.example_claim&d=Dw",
        f"v3/__{REAL}__;!!abc$",
        "v3/__https:/real.example__;!!abc$",
        "amp/s/real.example/claim",
        "s/AbC?domain=real.example",
        "?redirect=//real.example/a",
        "?url=%68%74%74%70%3A%2F%2F%72eal.example",
        "ck/a?u=a1" + base64.urlsafe_b64encode(REAL.encode()).decode().rstrip("="),
    ],
)
def test_a_wrapped_link_gives_both_hosts(path):
    assert {"guard.example", "real.example"} <= set(
        hosts_in(f'<a href="https://guard.example/{path}">')
    )


@pytest.mark.parametrize(
    "target",
    [
        "HTTPS://Real.Example:8443/a",
        "https://bank.example@real.example/",
        f"https://bank.example{'a' * 300}@real.example/",
        "https://real.example\\@bank.example/",
        "https://%72eal.example",
        "https://re&#97;l.example/",
        "&#104;ttps&#58;//real.example",
        "https:\\\\real.example",
        "//real.example/a",
    ],
)
def test_the_host_is_the_one_that_a_browser_would_visit(target):
    assert hosts_in(f'<a href="{target}">') == ["real.example"]


def test_punctuation_after_a_link_is_no_part_of_its_host():
    text = "(http://a.example), http://b.example. http://[2001:db8::1]:80/"
    assert hosts_in(text) == ["a.example", "b.example", "[2001:db8::1]"]


def test_many_links_to_one_host_do_not_push_out_another():
    decoys = [f"https://decoy.example/{'a' * 80}/{number} " for number in range(600)]
    text = "".join([*decoys[:300], "https://real.example/a ", *decoys[300:]])
    assert hosts_in(text) == ["decoy.example", "real.example"]
