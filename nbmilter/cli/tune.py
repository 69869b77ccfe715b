"""`tune`."""

import dataclasses

import click

from nbmilter.cli.common import config_option, json_option, print_json
from nbmilter.cli.training import open_builder
from nbmilter.config import values
from nbmilter.config.schema import Config, Thresholds
from nbmilter.learning.advice import TooLittleHam, advise


def _read_budget(_context: object, _option: object, text: str) -> float:
    try:
        budget = values.probability(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    # A bare 0.1 is far more likely a forgotten % than a wish to lose a tenth of all ham.
    if budget >= 0.1 and "%" not in text:
        raise click.BadParameter(f"{text} means {budget:.0%}; write {text}% or {budget:.0%}")
    if not 0 < budget < 1:
        raise click.BadParameter("no amount of mail can show that; write 0.1%, say")
    return budget


def _thresholds_yaml(current: Thresholds, tag: float) -> str:
    """Thresholds may never fall from one line to the next, so the others make way."""
    wanted = {
        "unsure": current.unsure and min(current.unsure, tag),
        "tag": tag,
        "quarantine": current.quarantine and max(current.quarantine, tag),
        "reject": current.reject and max(current.reject, tag),
    }
    lines = (f"  {name}: {'off' if value is None else value}" for name, value in wanted.items())
    return "\n".join(["thresholds:", *lines])


@click.command("tune")
@click.option(
    "--max-false-positives",
    "budget",
    default="0.1%",
    show_default=True,
    metavar="RATE",
    callback=_read_budget,
    help="The share of ham that may reach the threshold.",
)
@json_option
@config_option
def tune_command(budget: float, as_json: bool, config: Config) -> None:
    """Advise a threshold that keeps false positives within a budget."""
    try:
        with open_builder(config) as builder:
            advice = advise(builder, budget)
    except TooLittleHam as shortage:
        if as_json:
            figures = {"ham_messages": shortage.ham_messages, "ham_needed": shortage.ham_needed}
            print_json({"threshold": None, **figures})
        raise
    snippet = _thresholds_yaml(config.thresholds, advice.threshold)
    if as_json:
        print_json(dataclasses.asdict(advice) | {"yaml": snippet})
        return
    click.echo(
        f"Advised threshold: {advice.threshold}\n"
        f"Before they were learned, {advice.false_positives} of {advice.ham_messages} ham reached "
        f"it, and {advice.spam_caught:.1%} of {advice.spam_messages} spam.\n"
        f"With {advice.confidence:.0%} confidence, at most {advice.false_positive_bound:.3%} of "
        "ham like yours will."
    )
    if advice.is_floor:
        click.echo(
            f"This is the floor for such a budget. Your lessons alone would allow "
            f"{advice.data_threshold}, but ham of a new kind scores near even odds."
        )
    if advice.may_be_biased:
        click.echo("Much of this ham looks like reported mistakes, so the advice is too cautious.")
    click.echo(f"\n{snippet}")
