"""Votes and taking them back: the review queue, teachers, the model's history, a user's senders."""

from starlette.responses import Response

from nbmilter.console.pages.messages import PAGE_SIZE, Preview, still_held, whole_number
from nbmilter.console.rendering import counted
from nbmilter.console.web import Visit
from nbmilter.errors import UserError
from nbmilter.learning import undo
from nbmilter.learning.builder import open_builder
from nbmilter.operations import labels, messages, quarantine
from nbmilter.operations import senders as choices
from nbmilter.operations import teachers as records
from nbmilter.operations.review import queue
from nbmilter.policy import user_key
from nbmilter.store.records import TEACHERS, Version

_QUESTIONS = 10


def teach(visit: Visit) -> Response:
    label, message_id = visit.sent("label"), visit.sent("id")
    if label not in ("spam", "ham"):
        raise UserError("a message is either spam or ham")
    if label == "ham" and visit.user and _awaits_the_admin(visit, message_id):
        raise UserError("only the admin can vouch for this message; ask them to release it")
    try:
        summary = labels.teach(visit.config, [(message_id, label == "spam")], visit.author)
    except labels.NothingToTeach:
        if visit.user is None:
            raise
        raise UserError("its text is not kept; move it into or out of Junk instead") from None
    visit.log("teach", id=message_id, label=label)
    what = "spam" if label == "spam" else "not spam"
    news = "The filter has learned" if summary.version else "You had already taught it"
    visit.tell(f"{news} that this is {what}.", version=summary.version)
    return visit.go_back()


def _awaits_the_admin(visit: Visit, message_id: str) -> bool:
    """A user's vote for a held forgery would let its sender's next one through."""
    try:
        held = [*still_held(visit, messages.find(visit.config, message_id, visit.user)).values()]
    except messages.NotOnRecord:
        held = [quarantine.find_held(visit.config, message_id, user=visit.user)]
    return any(each.envelope.needs_admin for each in held)


def review(visit: Visit) -> Response:
    """A skipped question stays in the queue, so the address counts how many to pass over."""
    skipped = min(whole_number(visit.asked("skip")) or 0, _QUESTIONS)
    questions = queue(visit.config, _QUESTIONS)[skipped:]
    question = questions[0] if questions else None
    preview = Preview(question.document) if question else None
    return visit.show(
        "review", question=question, preview=preview, left=len(questions), skipped=skipped
    )


def undo_version(visit: Visit) -> Response:
    """A user can take back only what they did here themselves."""
    with open_builder(visit.config) as builder:
        version = builder.journal.version(whole_number(visit.sent("version")) or 0)
        is_theirs = version and (version.origin, version.user) == ("console", visit.user)
        if not (version and (visit.user is None or is_theirs)):
            raise UserError("there is no such change to undo")
        made = undo.undo_batch(builder, version.number, visit.author)
    visit.log("undo", version=version.number)
    visit.tell(_taken_back(made))
    return visit.go_back()


def teachers(visit: Visit) -> Response:
    return visit.show("teachers", teachers=records.teachers(visit.config))


def undo_teacher(visit: Visit) -> Response:
    teacher = next((each for each in TEACHERS if each == visit.sent("teacher")), None)
    user = visit.sent("name") if teacher == "user" else None
    if teacher is None:
        raise UserError("there is no such teacher")
    with open_builder(visit.config) as builder:
        made = undo.undo_votes(builder, visit.author, user=user, teacher=teacher)
    visit.log("undo", teacher=teacher, user=user)
    visit.tell(f"{_taken_back(made)} To restore them, return to version {made.number - 1}.")
    return visit.go("/history")


def _taken_back(made: Version) -> str:
    return f"Took back {counted(made.spam + made.ham + made.forgotten, 'vote')}."


def history(visit: Visit) -> Response:
    found = records.history(
        visit.config,
        user=visit.asked("user") or None,
        limit=PAGE_SIZE + 1,
        before=whole_number(visit.asked("before")),
    )
    older = found[PAGE_SIZE - 1].version.number if len(found) > PAGE_SIZE else None
    return visit.show("history", steps=found[:PAGE_SIZE], older=older)


def roll_back(visit: Visit) -> Response:
    if (number := whole_number(visit.sent("version"))) is None:
        raise UserError("there is no such version")
    with open_builder(visit.config) as builder:
        _, made = undo.roll_back(builder, number, visit.author)
    visit.log("rollback", version=number)
    visit.tell(f"Returned to version {number}. To undo that, return to version {made.number - 1}.")
    return visit.go("/history")


def senders(visit: Visit) -> Response:
    user = _whose(visit, visit.asked("user"))
    found = choices.listed(visit.config, user) if user else []
    return visit.show("senders", user=user, choices=found)


def choose_sender(visit: Visit) -> Response:
    config, action, sender = visit.config, visit.sent("action"), visit.sent("sender")
    if not (user := _whose(visit, visit.sent("user"))):
        raise UserError("say whose senders these are")
    if action == "forget":
        choices.forget(config, user, [sender], "console")
        visit.tell(f"Mail from {sender} is judged like any other again.")
    elif action in ("allow", "block"):
        (sender,), _ = choices.choose(config, user, [sender], "console", is_spam=action == "block")
        visit.tell(f"Mail from {sender} is now {action}ed.")
    else:
        raise UserError("a sender is allowed, blocked or forgotten")
    visit.log(action, user=user, sender=sender)
    return visit.go_back()


def _whose(visit: Visit, named: str) -> str:
    """Only the admin may name someone."""
    return visit.user or (named and user_key(visit.config, named))
