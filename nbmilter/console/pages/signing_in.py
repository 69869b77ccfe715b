"""Signing in and out."""

from http import HTTPStatus

from starlette.responses import Response

from nbmilter.console.passwords import ImapFault
from nbmilter.console.sessions import Refused, Throttled
from nbmilter.console.web import COOKIE, Visit


def form(visit: Visit) -> Response:
    return _form(visit, HTTPStatus.OK, "")


def sign_in(visit: Visit) -> Response:
    name, password = visit.sent("name"), visit.sent("password")
    try:
        cookie = visit.sessions.sign_in(visit.config, name, password, visit.client)
    except Throttled as wait:
        response = _form(visit, HTTPStatus.TOO_MANY_REQUESTS, str(wait))
        response.headers["Retry-After"] = str(wait.seconds)
        return response
    except Refused as refusal:
        # Not with the name, which is where people type their password by mistake.
        visit.daemon.log.warning("sign_in_refused", client=visit.client)
        return _form(visit, HTTPStatus.FORBIDDEN, str(refusal))
    except ImapFault as fault:
        visit.daemon.log.fault("console", str(fault))
        problem = "Passwords cannot be checked just now. Try again later."
        return _form(visit, HTTPStatus.SERVICE_UNAVAILABLE, problem)
    visit.sessions.sign_out(visit.request.cookies.get(COOKIE, ""))
    visit.session = visit.sessions.find(visit.config, cookie)
    visit.log("sign_in", client=visit.client)
    headers = visit.request.headers
    ways = headers.get("origin", "").partition(":")[0], headers.get("x-forwarded-proto")
    response = visit.go_back()
    response.set_cookie(
        COOKIE, cookie, path=visit.base or "/", secure="https" in ways, httponly=True
    )
    return response


def sign_out(visit: Visit) -> Response:
    visit.sessions.sign_out(visit.request.cookies[COOKIE])
    response = visit.go("/sign-in")
    response.delete_cookie(COOKIE, path=visit.base or "/")
    return response


def _form(visit: Visit, status: int, problem: str) -> Response:
    visit.session = None
    back = visit.sent("back") or visit.asked("back")
    return visit.show("sign_in", status, problem=problem, back=back)
