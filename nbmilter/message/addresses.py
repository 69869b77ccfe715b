"""The addresses and the display name in a header field, and who a domain belongs to."""

import functools
import itertools
import re

from publicsuffixlist import PublicSuffixList

from nbmilter.config.values import in_ascii
from nbmilter.message.decoding import decode_header
from nbmilter.message.text import normalise

MAX_NAME = 100

_MOST_ADDRESSES = 10
_EXTENSION = re.compile(r"(?<=.)\+[^@]*")
_DELIMITER = re.compile(r'\\.|["()]')
_SYNTAX = re.compile(r"[\s;,=<>]")
_ADDRESS = r"[^\s<>,;:@]{1,200}+@[^\s<>,;:@]{1,253}+"
_BRACKETED = re.compile(rf"<\s*+(?:mailto:)?({_ADDRESS})[^<>]{{0,200}}+>")
_BARE = re.compile(rf"(?<![^\s<,;:]){_ADDRESS}")
_PLAIN = r"[\w.+=-]{1,200}+@[\w.-]{1,253}+"
_USUAL = re.compile(rf'\s*+(?:({_PLAIN})|(?:"[^"\\]*+"\s*+|[^"<>(),\\]*+)<({_PLAIN})>)\s*+')


MAX_DOMAIN_LENGTH = 253

# Anyone can have an address at these. The first have one name in many countries.
_WORLDWIDE_PROVIDERS = """
    aol gmx hotmail live outlook windowslive yahoo yandex
"""
_PROVIDERS = """
    126.com 139.com 163.com 189.cn 21cn.com 263.net abv.bg aim.com alice.it aliyun.com att.net
    bellsouth.net bigpond.com bk.ru bluewin.ch bol.com.br btinternet.com centrum.cz charter.net
    comcast.net cox.net daum.net disroot.org docomo.ne.jp duck.com earthlink.net email.com email.cz
    excite.com ezweb.ne.jp fastmail.com fastmail.fm foxmail.com free.fr freemail.hu freenet.de
    gmail.com googlemail.com hanmail.net hey.com hushmail.com icloud.com inbox.ru interia.pl
    juno.com laposte.net libero.it list.ru lycos.com mac.com mail.com mail.de mail.ru mailbox.org
    mailfence.com me.com msn.com nate.com naver.com netscape.net netzero.net o2.pl onet.pl
    optonline.net orange.fr pm.me pobox.com posteo.de posteo.net proton.me protonmail.ch
    protonmail.com qq.com rambler.ru rediffmail.com riseup.net rocketmail.com rogers.com runbox.com
    sapo.pt sbcglobal.net seznam.cz sfr.fr shaw.ca sina.cn sina.com sky.com sohu.com t-online.de
    telenet.be terra.com.br tiscali.it tom.com tuta.com tuta.io tutanota.com tutanota.de ukr.net
    uol.com.br verizon.net virgilio.it virginmedia.com wanadoo.fr web.de wp.pl xs4all.nl ya.ru
    yeah.net ymail.com ziggo.nl zoho.com zohomail.com
"""
_PROVIDER_NAMES = frozenset(_WORLDWIDE_PROVIDERS.split())
_PROVIDER_DOMAINS = frozenset(_PROVIDERS.split())


def without_asides(value: str) -> str:
    """Comments go, and what a quoted string holds can no longer pass for syntax (RFC 5322 3.2)."""
    pieces, start, depth, is_quoted = [], 0, 0, False
    for found in _DELIMITER.finditer(value):
        mark, before = found[0], value[start : found.start()]
        if mark == '"' and not depth:
            pieces.append(_SYNTAX.sub("_", before) if is_quoted else before)
            is_quoted = not is_quoted
        elif mark == "(" and not is_quoted:
            pieces.append("" if depth else f"{before} ")
            depth += 1
        elif mark == ")" and depth:
            depth -= 1
        else:
            continue
        start = found.end()
    return "".join(pieces) + ("" if depth else value[start:])


def addresses_in(value: bytes) -> list[str]:
    """In lower case, with domains in ASCII. An address in a display name is none of them."""
    if not value:
        return []
    text = value.decode(errors="replace").lower()
    if usual := _USUAL.fullmatch(text):
        return [in_ascii((usual[1] or usual[2]).rstrip("."))]
    text = without_asides(text)
    found = (_BRACKETED.findall(each) or _BARE.findall(each) for each in text.split(","))
    addresses = itertools.islice(itertools.chain.from_iterable(found), _MOST_ADDRESSES)
    return [in_ascii(address.rstrip(".")) for address in addresses]


def display_name(value: bytes) -> str:
    name = value.rpartition(b"<")[0] if b"<" in value else value.partition(b"(")[2]
    return normalise(decode_header(name), MAX_NAME).strip("\"') ")


def domain_of(address: str) -> str:
    return address.rpartition("@")[2]


def plain_address(address: str) -> str:
    return _EXTENSION.sub("", address) if "+" in address else address


def party_of(address: str) -> str:
    """Whose reputation it draws on: its organisation, or at a mailbox provider the address."""
    domain = domain_of(address)
    return plain_address(address) if is_mailbox_provider(domain) else organisation(domain)


@functools.lru_cache(maxsize=4096)
def organisation(domain: str) -> str:
    """The part that its owner registered: `shop.co.uk` for `news.shop.co.uk`.

    It is lower-case ASCII. A public suffix, or a name that is no domain, is its own organisation.
    """
    domain = in_ascii(domain[-MAX_DOMAIN_LENGTH:].lower().rstrip("."))
    if domain.count(".") < 2:
        return domain
    registered = _suffixes().privatesuffix(in_unicode(domain))
    return ".".join(domain.split(".")[-registered.count(".") - 1 :]) if registered else domain


@functools.lru_cache(maxsize=4)
def organisations(domains: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(organisation, domains))


def with_parents(domain: str) -> list[str]:
    """`a.b.example`, `b.example` and `example`."""
    labels = domain[-MAX_DOMAIN_LENGTH:].split(".")
    return [".".join(labels[start:]) for start in range(len(labels))]


@functools.lru_cache(maxsize=4096)
def is_mailbox_provider(domain: str) -> bool:
    """Whether strangers share this domain, so that only a whole address says who is writing."""
    registered = organisation(domain)
    name, _, suffix = registered.partition(".")
    is_usual_suffix = suffix in ("com", "net") or len(suffix.rpartition(".")[2]) == 2
    return registered in _PROVIDER_DOMAINS or (name in _PROVIDER_NAMES and is_usual_suffix)


def in_unicode(domain: str) -> str:
    """As a mail program shows it. A label that is not valid Punycode stays as it is."""
    return ".".join(map(_shown, domain.split("."))) if "xn--" in domain else domain


def spellings(name: str) -> list[str]:
    """An address or a domain, in ASCII and, if that differs, in Unicode."""
    local, at, domain = (name := in_ascii(name)).rpartition("@")
    return [name, local + at + in_unicode(domain)] if "xn--" in domain else [name]


def _shown(label: str) -> str:
    try:
        return label[4:].encode().decode("punycode") if label.startswith("xn--") else label
    except UnicodeError:
        return label


@functools.cache
def _suffixes() -> PublicSuffixList:
    # Encoding each of its rules in Punycode would take ten times as long as reading them.
    return PublicSuffixList(accept_encoded_idn=False)
