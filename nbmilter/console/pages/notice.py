"""What a notice's link opens: the messages of that one notice, for its recipient, with no login."""

import contextlib
from http import HTTPStatus

from starlette.responses import Response

from nbmilter.console.pages.held import askers, log_release
from nbmilter.console.pages.messages import Preview
from nbmilter.console.rescans import Rescanner
from nbmilter.console.web import Visit
from nbmilter.operations import quarantine, release_requests
from nbmilter.store.journal import Author
from nbmilter.store.notices import Notice, Notices
from nbmilter.store.quarantine import Held, NotHeld

_MOST_SHOWN = 200


def listing(visit: Visit) -> Response:
    if not (notice := _notice(visit)):
        return _expired(visit)
    held = []
    for held_id in notice.held_ids:
        with contextlib.suppress(NotHeld):
            held.append(_find(visit, notice, held_id))
        if len(held) == _MOST_SHOWN:
            break
    requests = release_requests.open_requests(visit.config)
    rows = [(each, askers(each, requests)) for each in held]
    return visit.show("notice", notice=notice, rows=rows, is_cut=len(held) == _MOST_SHOWN)


def preview(visit: Visit) -> Response:
    if not (notice := _notice(visit)):
        return _expired(visit)
    held = _find(visit, notice, visit.request.path_params["id"])
    message = Rescanner(visit.config).read(held)
    shown = Preview(message.document) if message else None
    requests = release_requests.open_requests(visit.config)
    return visit.show("notice_preview", held=held, askers=askers(held, requests), preview=shown)


def act(visit: Visit) -> Response:
    if not (notice := _notice(visit)):
        return _expired(visit)
    try:
        result = _release(visit, notice, _find(visit, notice, visit.sent("id")))
    except NotHeld:
        result = "gone"
    return visit.go(f"/notice/{visit.request.path_params['token']}?result={result}")


def _release(visit: Visit, notice: Notice, held: Held) -> str:
    author = Author("notice", notice.recipient, is_user=True)
    try:
        deliveries = quarantine.release(visit.config, held, author, as_ham=True)
    except quarantine.NeedsAdmin:
        release_requests.ask_for(visit.config, held)
        visit.log("ask", by=notice.recipient, id=held.id)
        return "asked"
    log_release(visit, held, deliveries, notice.recipient)
    return deliveries[0].fate


def _notice(visit: Visit) -> Notice | None:
    visit.session = None  # The link alone decides what is seen, whoever is signed in.
    if not Notices.exists(visit.config.state_dir):
        return None
    with Notices(visit.config.state_dir) as store:
        return store.notice(visit.request.path_params["token"])


def _find(visit: Visit, notice: Notice, held_id: str) -> Held:
    if held_id not in notice.held_ids:
        raise NotHeld(f"{held_id} is not in this notice")
    return quarantine.find_held(visit.config, held_id, user=notice.recipient)


def _expired(visit: Visit) -> Response:
    text = "This link has expired, or was not copied whole. Your admin can still release held mail."
    return visit.show("fault", HTTPStatus.NOT_FOUND, title="The link no longer works", text=text)
