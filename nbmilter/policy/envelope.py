"""Who sent a message to whom, and whether it is on its way out."""

from dataclasses import dataclass

from nbmilter.config.schema import Config


@dataclass(frozen=True, slots=True)
class Envelope:
    """What a front end knows about a message besides its bytes."""

    sender: str = ""
    """The bare address; empty for the null sender."""
    recipients: tuple[str, ...] = ()
    client: str | None = None
    """The IP address that sent the message to Postfix."""
    authenticated: bool = False
    queue_id: str | None = None
    user: str | None = None
    """The login or address that `spamc -u` or `--user` names."""
    passed_as: str | None = None
    """`released`, or the rule under which our milter or proxy has let the message pass."""
    is_queued: bool = False
    """Postfix has accepted the message already, so a rejection would become a bounce."""
    login: str | None = None
    """The SASL login that sent it, where the front end is told."""
    client_name: str | None = None
    """The client's host name. Only the milter needs it, as it sees no Received field of ours."""
    reported_login: str | None = None
    """The login that Postfix's Received field names, for a front end after the queue."""

    @property
    def is_from_smtp(self) -> bool:
        """False for spamc and the commands, where the header must do."""
        return bool(self.sender or self.client or self.queue_id)


def is_outbound(config: Config, envelope: Envelope) -> bool:
    """Whether one of the site's own users sent it: with SASL, or from `own_networks`."""
    if envelope.authenticated:
        return True
    networks = config.authentication.own_networks
    return bool(networks and envelope.client and networks.longest_prefix(envelope.client) >= 0)


def is_left_alone(config: Config, envelope: Envelope) -> bool:
    """Whether the message must pass exactly as it came, to every recipient."""
    return config.policy.leave_outbound and is_outbound(config, envelope)
