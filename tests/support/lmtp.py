"""A private Postfix that delivers example.org through the snippets conf/postfix/lmtp.*."""

import re

from tests.support.postfix import SNIPPETS, Postfix


def postfix_with_lmtp(lmtp_address, mode, filter_port, sink_port, **settings):
    """Not yet started. The other arguments are those of Postfix; other domains go to the sink."""
    main_cf = (SNIPPETS / "lmtp.main.cf").read_text().replace("127.0.0.1:10028", lmtp_address)
    shipped = dict(re.findall(r"(?m)^(\w+) = (.*)", main_cf))
    postfix = Postfix(
        mode, filter_port, sink_port, virtual_mailbox_domains="example.org", **shipped, **settings
    )
    with (postfix.config_dir / "master.cf").open("a") as master_cf:
        master_cf.write((SNIPPETS / "lmtp.master.cf").read_text())
    return postfix
