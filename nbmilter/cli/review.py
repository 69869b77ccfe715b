"""`review`."""

import sys

import click

from nbmilter.cli.common import config_option, counted, local_time, print_fields, print_json
from nbmilter.cli.query_options import read_moment
from nbmilter.cli.training import author_option
from nbmilter.config.schema import Config
from nbmilter.operations import labels, messages, review
from nbmilter.policy import user_key
from nbmilter.policy.verdict import probability_of
from nbmilter.store.journal import Author

_TEXT_SHOWN = 500
_RECIPIENTS_SHOWN = 5
_PROMPT = "[s]pam, [h]am, [b]ack, [q]uit, or Enter to pass over it: "
_ANSWERS = ("spam", "ham", "back", "quit")


@click.command("review")
@click.option(
    "--limit", type=click.IntRange(1, 1000), default=10, metavar="N", help="Default: 10 messages."
)
@click.option("--since", metavar="WHEN", callback=read_moment, help="Default: a week ago.")
@author_option
@click.option("--json", "as_json", is_flag=True, help="Only list them, a line of JSON for each.")
@config_option
def review_command(
    limit: int, since: float | None, author: Author, as_json: bool, config: Config
) -> None:
    """Ask about the messages whose labels would teach most, and learn the answers."""
    messages.require_log(config)
    viewer = user_key(config, author.user or "") if author.teacher == "user" else None
    questions = review.queue(config, limit, since, viewer)
    if as_json:
        for each in questions:
            more = {"text": each.document.text, "similar": each.similar}
            today = {"probability_now": probability_of(each.log_odds)}
            print_json(messages.as_json(each.record, []) | more | today)
    elif not questions:
        click.echo("There is nothing to review.")
        if not config.lookback.text:
            click.echo("Only held mail can be reviewed, until you set lookback.text to doubtful.")
    else:
        _teach(config, _ask(questions), author)


def _ask(questions: list[review.Question]) -> dict[str, bool]:
    answers: dict[str, bool] = {}
    place = 0
    while place < len(questions):
        _show(questions[place], f"{place + 1} of {len(questions)}")
        name = questions[place].record.id
        answers.pop(name, None)
        answer = _read_answer()
        if answer == "quit":
            break
        if answer in ("spam", "ham"):
            answers[name] = answer == "spam"
        place = max(place - 1, 0) if answer == "back" else place + 1
    return answers


def _read_answer() -> str:
    """The end of the input is `quit`."""
    while True:
        click.echo(_PROMPT, nl=False)
        line = sys.stdin.readline()
        click.echo()
        if not (typed := line.strip().lower()):
            return "" if line else "quit"
        if answer := next((each for each in _ANSWERS if each.startswith(typed)), None):
            return answer


def _show(question: review.Question, position: str) -> None:
    record, document, _, similar = question
    judgement, recipients = record.gravest, [each.recipient for each in record.copies]
    fields = {
        "Message": f"{position}, id {record.id}" + f", and {similar} more like it" * (similar > 0),
        "Seen": local_time(record.time),
        "From": f"{record.author_name} <{record.author}>".strip(),
        "To": ", ".join(recipients[:_RECIPIENTS_SHOWN]),
        "Subject": record.subject,
        "Text": " ".join(document.text.split())[:_TEXT_SHOWN],
        "Links": " ".join(record.links),
        "Attached": ", ".join(record.attachments),
        "Verdict": f"{judgement.verdict} (probability {probability_of(judgement.log_odds):.4f})",
    }
    print_fields(fields)


def _teach(config: Config, answers: dict[str, bool], author: Author) -> None:
    if not answers:
        click.echo("Nothing was taught.")
        return
    # A person has read each one, and the check of large batches expects ordinary mail.
    summary = labels.teach(config, answers.items(), author, force=True)
    click.echo(
        f"Taught {counted(summary.changed, 'message')}: {summary.spam} spam, {summary.ham} ham."
    )
    if summary.version:
        click.echo(f"To take that back, run `nbmilter model undo {summary.version}`.")
