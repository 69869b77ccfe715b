"""The quarantine: its list, one held message, and acting on many at once."""

import contextlib
from collections import Counter
from collections.abc import Sequence

from starlette.responses import Response

from nbmilter.console.pages.messages import PAGE_SIZE, query_of, shown_of, whole_number
from nbmilter.console.rendering import counted
from nbmilter.console.rescans import Rescanner
from nbmilter.console.web import Visit
from nbmilter.errors import UserError
from nbmilter.operations import labels, quarantine, release_requests
from nbmilter.store.quarantine import Held, NotHeld

_OUTCOMES = {
    "released": "Released {}.",
    "copied": "Sent a copy of {}.",
    "already": "Released earlier: {}.",
    "asked": "Only the admin can release {}, and has now been asked.",
    "in_doubt": "The mail server did not confirm {}. Look in the mailbox: it may have arrived.",
    "failed": "Could not release {}. Nothing is lost, so try again later.",
    "trap": "Not released, as it was for a spam trap: {}.",
    "gone": "No longer held: {}.",
}


def listing(visit: Visit) -> Response:
    found = quarantine.held_mail(visit.config, query_of(visit))
    requests = release_requests.open_requests(visit.config)
    messages = found.messages[::-1]
    if visit.asked("asked"):
        messages = [each for each in messages if askers(each, requests)]
    skipped = whole_number(visit.asked("skip")) or 0
    shown = messages[skipped : skipped + PAGE_SIZE]
    return visit.show(
        "quarantine",
        rows=[(each, askers(each, requests)) for each in shown],
        total=len(messages),
        skipped=skipped,
        page_size=PAGE_SIZE,
        damaged=found.damaged,
    )


def askers(held: Held, requests: dict[str, list[str]]) -> list[str]:
    """Among the recipients that the visitor may see."""
    return [each for each in requests.get(held.id, ()) if each in held.envelope.recipients]


def one(visit: Visit) -> Response:
    held = _find(visit, visit.request.path_params["id"])
    return visit.show(
        "held",
        held=held,
        askers=askers(held, release_requests.open_requests(visit.config)),
        **shown_of(Rescanner(visit.config).scan(held, held.envelope.recipients)),
    )


def download(visit: Visit) -> Response:
    held = _find(visit, visit.request.path_params["id"])
    headers = {"Content-Disposition": 'attachment; filename="held-message.eml"'}
    return Response(held.read(), headers=headers, media_type="application/octet-stream")


def _find(visit: Visit, held_id: str) -> Held:
    try:
        return quarantine.find_held(visit.config, held_id, user=visit.user)
    except UserError:
        if visit.user is None:
            raise
        raise NotHeld(held_id) from None  # Any other answer would tell of others' mail.


def act(visit: Visit) -> Response:
    action, chosen = visit.sent("action"), []
    for held_id in (held_ids := dict.fromkeys(visit.sent_all("id"))):
        with contextlib.suppress(NotHeld):
            chosen.append(_find(visit, held_id))
    if not held_ids:
        visit.tell("Nothing was done. Tick a message first.", is_fault=True)
    elif gone := len(held_ids) - len(chosen):
        visit.tell(_OUTCOMES["gone"].format(counted(gone, "message")), is_fault=True)
    if not chosen:
        return visit.go_back()
    if action in ("release", "release_only"):
        _release(visit, chosen, teaches=action == "release")
    elif action == "decline" and visit.user is None:
        for held in chosen:
            release_requests.decline(visit.config, held)
            visit.log("decline", id=held.id)
        visit.tell("The request is closed, and the message stays held.")
    elif action not in ("delete", "spam"):
        raise UserError("that is not something that can be done to held mail")
    elif not visit.sent("is_sure"):
        return visit.show("confirm", chosen=chosen, action=action)
    else:
        _delete(visit, chosen, teaches=action == "spam")
    return visit.go_back()


def _release(visit: Visit, chosen: Sequence[Held], *, teaches: bool) -> None:
    outcomes: Counter[str] = Counter()
    free = [each for each in chosen if visit.user is None or not each.envelope.needs_admin]
    # The user's vote waits for the admin too, or a forgery would vouch for its sender.
    for held in (each for each in chosen if each not in free):
        release_requests.ask_for(visit.config, held)
        visit.log("ask", id=held.id)
        outcomes["asked"] += 1
    version = None
    if teaches and free:
        version = quarantine.learn_as_ham(visit.config, free, visit.author)[0].version
    for held in free:
        try:
            deliveries = quarantine.release(
                visit.config, held, visit.author, to=visit.sent_all("to")
            )
        except NotHeld:
            deliveries = []
        log_release(visit, held, deliveries, visit.author.user)
        outcomes.update({each.fate for each in deliveries} or ["gone"])
        for each in deliveries:
            if each.fate == "failed" and visit.user is None:
                visit.tell(each.detail, is_fault=True)
    for fate, count in outcomes.items():
        is_fine = fate in ("released", "copied", "already", "asked")
        visit.tell(_OUTCOMES[fate].format(counted(count, "message")), is_fault=not is_fine)
    if version:
        visit.tell("The filter has learned that such mail is not spam.", version=version)


def log_release(
    visit: Visit, held: Held, deliveries: Sequence[quarantine.Delivery], by: str | None
) -> None:
    for each in deliveries:
        visit.log("release", by=by, id=held.id, to=",".join(each.recipients), result=each.fate)
        if each.fate in ("failed", "in_doubt"):
            visit.daemon.log.fault("console", each.detail)


def _delete(visit: Visit, chosen: Sequence[Held], *, teaches: bool) -> None:
    if teaches:
        summary = labels.teach(visit.config, [(each.id, True) for each in chosen], visit.author)
        visit.tell("The filter has learned that such mail is spam.", version=summary.version)
    deleted = 0
    for held in chosen:
        with contextlib.suppress(NotHeld):
            users = held.envelope.recipients if visit.user else ()
            quarantine.delete(visit.config, held, users=users)
            visit.log("delete", id=held.id)
            deleted += 1
    visit.tell(f"Deleted {counted(deleted, 'message')}.")
