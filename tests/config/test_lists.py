import ipaddress
import pickle
import random
from pathlib import Path

import pytest

from nbmilter.config.keys import Networks
from nbmilter.config.loader import ConfigError, parse_config
from nbmilter.config.values import TcpAddress, UnixAddress
from nbmilter.daemon.config_watcher import keep_fixed_keys

BOTH = (TcpAddress("127.0.0.1", 783), TcpAddress("::1", 783))


def listening_on(text):
    return parse_config(f"spamd:\n  listen: {text}\n", Path("/etc/nbmilter.yaml"))


@pytest.mark.parametrize(
    ("text", "addresses"),
    [
        ('[127.0.0.1:783, "[::1]:783"]', BOTH),
        ('\n  - 127.0.0.1:783\n  - "[::1]:783"\n  - 127.0.0.1:783', BOTH),
        ("127.0.0.1:783, [::1]:783", BOTH),
        ("127.0.0.1:783 unix:my socket", (BOTH[0], UnixAddress(Path("/etc/my socket")))),
        ("unix:/a, unix:/b", (UnixAddress(Path("/a")), UnixAddress(Path("/b")))),
        ("[127.0.0.1:783]", BOTH[:1]),
        ("127.0.0.1:783", BOTH[:1]),
        ("[]", ()),
        ("off", ()),
    ],
)
def test_listen_takes_one_address_or_several(text, addresses):
    spamd = pickle.loads(pickle.dumps(listening_on(text))).spamd
    assert spamd.listen == addresses


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[127.0.0.1:783, localhost:783]", "same port"),
        ("[127.0.0.1:783, 127.0.0.1:10025]", "proxy and spamd both listen"),
        ("[127.0.0.1:783, off]", "off cannot go with an address"),
        ("[127.0.0.1:783, 784]", "HOST:PORT"),
        ("off\n  addresses: [127.0.0.1:783]", "unknown key"),
        ("off\nproxy: {listen: [127.0.0.1:25, 127.0.0.1:10026]}", "relay to itself"),
    ],
)
def test_every_address_is_checked(text, words):
    with pytest.raises(ConfigError, match=words):
        listening_on(text)


@pytest.mark.parametrize("order", [1, -1])
def test_a_change_to_a_later_address_waits_for_a_restart(order):
    running, edited = map(listening_on, ["127.0.0.1:783", "127.0.0.1:783 [::1]:783"][::order])
    assert keep_fixed_keys(running, edited) == (running, ["spamd.listen"])


@pytest.mark.parametrize("kind", [ipaddress.IPv4Network, ipaddress.IPv6Network])
def test_the_index_of_networks_agrees_with_a_search(kind):
    rng, bits = random.Random(1), kind(0).max_prefixlen
    addresses = [kind(rng.getrandbits(bits)).network_address for _ in range(200)]
    networks = [kind((each, rng.randint(6, bits)), strict=False) for each in addresses[:100]]
    indexed = Networks(networks)
    for address in addresses:
        lengths = [network.prefixlen for network in networks if address in network]
        assert indexed.longest_prefix(str(address)) == max(lengths, default=-1)
