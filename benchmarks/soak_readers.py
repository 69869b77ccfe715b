"""The soak's people: users who release from their notices, and an admin at the console."""

import contextlib
import email
import email.policy
import itertools
import re
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import httpx

from nbmilter.config.loader import load_config
from nbmilter.console.notices import send_notices
from nbmilter.errors import UserError
from nbmilter.operations.quarantine import held_mail
from nbmilter.store.quarantine import Held
from tests.faults.rig import STRAIGHT, Rig
from tests.faults.senders import Load
from tests.support.daemon import free_port

_DOMAIN = "readers.example.org"
_USER, _AUDITED = f"user@{_DOMAIN}", f"audited@{_DOMAIN}"
_NOTICES_FROM = f"postmaster@{_DOMAIN}"
_ROUTES = ("direct", "direct-milter", "direct-lmtp")
_MESSAGES_PER_HELD = 1000
_PAUSE_SECONDS = 3
_PAGES = ("/", "/messages?subject=the", "/quarantine", "/review", "/teachers", "/history")
_RULES = [
    {"name": "audit", "recipient": _AUDITED, "then": "quarantine"},
    {"name": "programs", "attachment": ["*.exe", "*.scr"], "then": "+3"},
    {"name": "offers", "subject": "*free*", "link": "*.com", "then": "+1"},
    *({"name": f"host{n}", "link": f"*.host{n}.example", "then": "spam"} for n in range(100)),
]


class Readers:
    """Every button is pressed twice at once. A fault may fail any step, which is then repeated."""

    def __init__(self, rig: Rig, mail: list[tuple[bytes, bool]]) -> None:
        self._rig, self._spam = rig, [message for message, is_spam in mail if is_spam]
        self._done: Counter[str] = Counter()
        self._is_over = threading.Event()
        self.turn = threading.Lock()
        """While another holds it, we cast no vote and have no file of the state folder open."""
        url = f"http://127.0.0.1:{free_port()}"
        self._http = httpx.Client(base_url=url, trust_env=False, timeout=60)
        rig.daemon.configure(
            rules=_RULES,
            recipients={_USER: {"thresholds": {"quarantine": 0.99}}},
            console={"listen": url.removeprefix("http://"), "url": url},
            quarantine={"notices_from": _NOTICES_FROM},
        )

    def describe(self) -> str:
        return "; ".join(f"{name}: {count:,}" for name, count in sorted(self._done.items())) + "."

    @contextlib.contextmanager
    def at_work(self) -> Iterator[None]:
        rig = self._rig
        self._password = rig.daemon.run("console", "password", "--generate").stdout.strip()
        with contextlib.ExitStack() as stack:
            working = stack.enter_context(ThreadPoolExecutor()).submit(self._keep_working)
            for to in (_USER, _AUDITED):
                senders = [(each, STRAIGHT[each][1](rig.port(each))) for each in _ROUTES]
                stack.enter_context(Load(rig.ledger, self._mail(), senders, (to,)))
            stack.callback(self._is_over.set)
            yield
        working.result()
        self._work(_USER, _AUDITED)
        for held in self._held():
            rig.ledger.find(held.envelope.sender).is_still_held = True
            self._done["Held at the end, with no release in doubt"] += not held.envelope.in_doubt
        self._read_notices()

    def _mail(self) -> Iterator[bytes]:
        for number, message in enumerate(itertools.cycle(self._spam)):
            while number * _MESSAGES_PER_HELD > len(self._rig.ledger.letters):
                if self._is_over.wait(0.1):
                    return
            yield message

    def _keep_working(self) -> None:
        while not self._is_over.wait(_PAUSE_SECONDS):
            try:
                with self.turn:
                    self._work(_AUDITED)
            except (httpx.HTTPError, UserError, OSError):
                self._done["Rounds cut short by a fault"] += 1

    def _work(self, *left_to_the_admin: str) -> None:
        """Notices are sent as by `quarantine notify --all`, since their schedule is too slow."""
        config = load_config(self._rig.daemon.config_path)
        list(send_notices(config, is_asked=True, lists_all=True))
        held = self._held()
        for link in self._read_notices():
            for held_id in re.findall(r'name="id" value="(.*?)"', self._http.get(link).text):
                self._press(link, id=held_id)
        if not self._http.get("/").is_success:
            self._http.post("/sign-in", data={"name": "admin", "password": self._password})
        for path in _PAGES:
            page = self._http.get(path).raise_for_status()
            self._done["Pages"] += 1
        token = re.search(r'name="form_token" value="(.*?)"', page.text)[1]
        if ids := [each.id for each in held if each.envelope.recipients[0] in left_to_the_admin]:
            self._press("/quarantine", id=ids, action="release_only", form_token=token)

    def _held(self) -> list[Held]:
        """Ours, each of which is noted in the ledger."""
        found = held_mail(load_config(self._rig.daemon.config_path)).messages
        ours = [each for each in found if {_USER, _AUDITED} & {*each.envelope.recipients}]
        for held in ours:
            self._rig.ledger.find(held.envelope.sender).held_as |= {held.id}
        return ours

    def _read_notices(self) -> list[str]:
        strays, links = self._rig.ledger.strays, []
        for stray in [each for each in strays if each[0] == _NOTICES_FROM]:
            strays.remove(stray)
            notice = email.message_from_bytes(stray[2], policy=email.policy.default)
            links += re.findall(r"/notice/\S+", notice.get_body("plain").get_content())
            self._done["Notices"] += 1
        return links

    def _press(self, path: str, **fields: object) -> None:
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda _: self._http.post(path, data=fields), range(2)))
