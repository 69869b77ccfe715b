"""`setup from-spamassassin`."""

import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import click
import yaml

from nbmilter.cli.common import config_option, printable
from nbmilter.config import values
from nbmilter.config.loader import parse_config
from nbmilter.config.schema import Config, PolicySettings, RecipientSettings
from nbmilter.setup.from_spamassassin import Conversion, Remark, convert

_SHOWN = 100
_SECRET = re.compile("passw|secret|token|dsn|key")
_MERGE = "From SpamAssassin. Merge this into nbmilter.yaml, then run `nbmilter check-config`."
_THRESHOLDS = (
    "Thresholds are the same points as probabilities: 5 is 0.9. The two filters score differently, "
    "so ask `nbmilter tune` once you have taught it. Any quarantine or reject threshold must be at "
    "least as high."
)
_ALLOW = (
    "allow.from counts only for mail whose From is authenticated. It does nothing until "
    "authentication.trusted names the id that your OpenDKIM or OpenDMARC writes; `nbmilter setup "
    "postfix` sets that. allow.senders needs no authentication, but anyone can forge a sender."
)
_SUBDOMAINS = "In a `from` list, example.org stands for both *@example.org and *@*.example.org."
_NETWORKS = (
    "Mail from own_networks counts as your own users', and is not scored under "
    "policy.skip_authenticated. What may bring outside mail, such as a backup MX, was left out."
)


@click.command("from-spamassassin")
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="FILE..."
)
@click.option(
    "--domain",
    "domains",
    multiple=True,
    type=values.domain,
    metavar="DOMAIN",
    help="Where a login, as in /home/alice, gets its mail. Default: as the config says.",
)
@config_option
def from_spamassassin_command(
    files: tuple[Path, ...], domains: tuple[str, ...], config: Config
) -> None:
    """Print the YAML for a local.cf and user_prefs files.

    The path of a user_prefs file says whose it is, as in /home/alice/.spamassassin/user_prefs or
    /var/vmail/example.org/alice/user_prefs. Comments name each line that was not carried over.
    """
    conversion = convert(files, config, domains)
    settings = conversion.settings
    body = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True) if settings else ""
    advice = _advice(parse_config(body, Path("the converted settings")), conversion)
    head = "#\n".join(_comment(textwrap.wrap(each, 96)) for each in advice)
    click.echo("\n".join(filter(None, [head, body, *_reports(conversion)])), nl=False)
    if conversion.left_out and not sys.stdout.isatty():
        count = len({remark.line for remark in conversion.left_out})
        click.echo(f"# Lines not carried over: {count}. The output's end names them.", err=True)


def _advice(made: Config, conversion: Conversion) -> list[str]:
    lists: list[PolicySettings | RecipientSettings] = [made.policy, *made.recipients.values()]
    sections = [conversion.settings, *conversion.settings.get("recipients", {}).values()]
    applies = {
        _MERGE if conversion.settings else "Nothing in these files could be carried over.": True,
        _THRESHOLDS: any("thresholds" in section for section in sections),
        _ALLOW: any(each.allow.from_ for each in lists),
        _SUBDOMAINS: any(each.allow.from_ or each.block.from_ for each in lists),
        _NETWORKS: made.authentication.own_networks,
    }
    return [text for text, is_needed in applies.items() if is_needed]


def _reports(conversion: Conversion) -> Iterator[str]:
    reports = {
        "Whose files these were taken to be:": [
            f"{path}: {', '.join(recipients)}" for path, recipients in conversion.owners.items()
        ],
        "Carried over, with a difference:": list(map(_described, conversion.changed)),
        "Not carried over:": list(map(_described, conversion.left_out)),
    }
    return (_comment([title, *lines]) for title, lines in reports.items() if lines)


def _described(remark: Remark) -> str:
    line = remark.line
    name, *words = line.text.split()
    shown = [] if _SECRET.search(line.setting) else [remark.item] if remark.item else words
    quoted = " ".join([name, *shown])
    return f"{line.place}: {quoted[:_SHOWN]}{'...' * (len(quoted) > _SHOWN)}: {remark.reason}"


def _comment(lines: list[str]) -> str:
    return "".join(f"# {printable(line)}\n" for line in lines)
