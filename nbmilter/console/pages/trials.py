"""Trying things that change nothing: a setting on past mail, and the filter on one message."""

import time
from http import HTTPStatus

from starlette.datastructures import UploadFile
from starlette.responses import Response

from nbmilter.config.loader import ConfigError
from nbmilter.console.pages.messages import shown_of
from nbmilter.console.web import Visit
from nbmilter.learning.builder import current_scanner
from nbmilter.operations.replay import config_with, replay
from nbmilter.policy import Envelope
from nbmilter.sources.files import unwrap_report

LARGEST_MESSAGE = 30 * 2**20

_DAYS = (1, 7, 30)
_CHANGES_SHOWN = 100


def replay_form(visit: Visit) -> Response:
    lines = f"thresholds:\n  tag: {visit.config.thresholds.tag}\n"
    return _replay_page(visit, lines, 7)


def replay_lines(visit: Visit) -> Response:
    lines = visit.sent("lines").replace("\r\n", "\n")
    days = next((each for each in _DAYS if str(each) == visit.sent("days")), 7)
    try:
        changed = config_with(visit.config, lines)
    except ConfigError as error:
        return _replay_page(visit, lines, days, problem=str(error))
    result = replay(visit.config, changed, time.time() - days * 86400, _CHANGES_SHOWN)
    return _replay_page(visit, lines, days, result=result)


def _replay_page(
    visit: Visit, lines: str, days: int, *, problem: str = "", result: object = None
) -> Response:
    status = HTTPStatus.BAD_REQUEST if problem else HTTPStatus.OK
    return visit.show(
        "replay", status, lines=lines, days=days, all_days=_DAYS, problem=problem, result=result
    )


def scan_form(visit: Visit) -> Response:
    return visit.show("scan", scan=None, problem="")


def scan(visit: Visit) -> Response:
    upload = visit.form.get("file")
    raw = upload.file.read() if isinstance(upload, UploadFile) else b""
    if not (raw := raw or visit.sent("text").lstrip().encode(errors="replace")):
        problem = "Paste a message, or choose a file."
        return visit.show("scan", HTTPStatus.BAD_REQUEST, scan=None, problem=problem)
    envelope = Envelope(user=visit.sent("user").strip() or None)
    scanned = current_scanner(visit.config).scan(unwrap_report(raw), envelope)
    return visit.show("scan", problem="", **shown_of(scanned))
