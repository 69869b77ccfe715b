"""The accounts that seem stolen, and taking the alarm off one."""

from typing import NamedTuple

from nbmilter.config.schema import Config
from nbmilter.errors import UserError
from nbmilter.policy import user_key, user_keys
from nbmilter.store.accounts import Accounts, Reason


class SuspectAccount(NamedTuple):
    account: str
    """The login's `user_key`. After the queue it is in `<>`, and may be the envelope's sender."""
    since: float
    reason: Reason
    detail: str
    client: str | None
    """That of the message which raised the alarm."""
    messages_since: int
    """Those that it has sent, or tried to send, after that one."""
    is_stopped: bool


def suspect_accounts(config: Config) -> list[SuspectAccount]:
    """The oldest alarm first. One that the configuration has since exempted is left out."""
    if config.outbound.protect == "off" or not Accounts.exists(config.state_dir):
        return []
    with Accounts(config.state_dir) as accounts:
        alarms = accounts.alarms()
    return [
        SuspectAccount(
            *(alarm.account, alarm.time, alarm.reason, alarm.detail, alarm.client),
            alarm.messages_since,
            is_stopped=alarm.can_stop and config.outbound.protect == "stop",
        )
        for alarm in alarms
        if not is_exempt(config, alarm.account)
    ]


def resume_account(config: Config, name: str) -> SuspectAccount:
    """Returns the alarm that was taken off. A bare login will do, if it fits only one account."""
    suspects, key = suspect_accounts(config), user_key(config, name)
    found = (
        [each for each in suspects if each.account == name]
        or [each for each in suspects if key in user_keys(config, each.account)]
        or [each for each in suspects if user_key(config, each.account) in user_keys(config, name)]
    )
    if not found:
        raise UserError(f"there is no alarm on {name}; see `nbmilter accounts list`")
    if len(found) > 1:
        raise UserError(f"{name} could be {' or '.join(each.account for each in found)}")
    with Accounts(config.state_dir) as accounts:
        accounts.resume(found[0].account)
    return found[0]


def is_exempt(config: Config, account: str) -> bool:
    exempt = {user_key(config, each) for each in config.outbound.exempt}
    return bool(exempt) and not exempt.isdisjoint(user_keys(config, account))
