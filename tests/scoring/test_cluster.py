import redis

from nbmilter.config.schema import ClusterSettings
from nbmilter.learning.cluster import Replicator
from tests.support.letters import letter
from tests.support.redis import Redis

# What docs/cluster.md says that the Redis user needs.
ACL = [
    "on",
    ">pass",
    "~nbmilter:lessons",
    "+xadd",
    "+xrange",
    "+multi",
    "+exec",
    "+del",
    "+time",
    "+hello",
]


def test_servers_share_correspondents_and_moves_with_the_documented_rights(make_office, tmp_path):
    def converge():
        for _ in range(4):
            for office, replicator in zip(offices, replicators, strict=True):
                while replicator.receive():
                    pass
                office.builder.update()
                has_sent = replicator.send()
        assert not has_sent and not complaints

    def knows(office, address):
        return "contact" in office.findings(letter(address))

    offices, complaints = [make_office("a"), make_office("b")], []
    with Redis(tmp_path / "redis") as server, redis.Redis.from_url(server.url) as client:
        client.execute_command("ACL", "SETUSER", "filter", *ACL)
        settings = ClusterSettings(f"redis://filter:pass@127.0.0.1:{server.port}/0")
        replicators = [
            Replicator(each.journal, settings, complaints.append, each.config.authentication)
            for each in offices
        ]
        for office, address in zip(offices, ("a@vendor.example", "b@vendor.example"), strict=True):
            office.send(letter("user@example.org"), address)
            office.vote(
                "ann",
                letter("news@garden.example", "pass", precedence="bulk"),
                office is offices[1],
            )
        converge()
        assert all(knows(each, f"{name}@vendor.example") for each in offices for name in "ab")
        issue = letter("news@garden.example", "pass", precedence="bulk")
        assert [each.verdict(issue, "ann@example.org") for each in offices] == ["spam"] * 2
        assert "vendor" not in repr(client.xrange(settings.stream))

        client.flushall()
        offices[1] = late = make_office("c")
        replicators[1] = Replicator(late.journal, settings, print, late.config.authentication)
        converge()
        assert knows(late, "b@vendor.example")
