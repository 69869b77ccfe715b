import pytest

from nbmilter.message.addresses import is_mailbox_provider, organisation


@pytest.mark.parametrize(
    ("domain", "expected"),
    [
        ("shop.example", "shop.example"),
        ("News.Shop.Example.", "shop.example"),
        ("news.shop.co.uk", "shop.co.uk"),
        ("co.uk", "co.uk"),
        ("mail.alice.github.io", "alice.github.io"),
        ("www.shop.xn--55qx5d.cn", "shop.xn--55qx5d.cn"),
        ("a.xn--!.example", "xn--!.example"),
        ("a..example", "a..example"),
        ("localhost", "localhost"),
        ("", ""),
    ],
)
def test_the_organisation_is_what_its_owner_registered(domain, expected):
    assert organisation(domain) == expected


def test_mailbox_providers_are_known_in_each_country():
    assert all(map(is_mailbox_provider, ["Gmail.com", "yahoo.co.jp", "vip.163.com", "gmx.at"]))
    assert not any(map(is_mailbox_provider, ["shop.example", "gmail.com.evil.example", "live.org"]))
