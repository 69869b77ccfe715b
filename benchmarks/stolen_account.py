"""`python -m benchmarks.stolen_account INDEX...`: false alarms, and how soon a thief is stopped.

The admin teaches a corpus's first half. The second is submitted as a mail program would send it:
from the account's address, with no field that a server or a list added. All of it falls on one day.
"""

import itertools
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable

from benchmarks import report
from benchmarks.command import benchmark_command
from benchmarks.corpus import Corpus, Entry
from benchmarks.machine import scratch
from nbmilter.config.schema import Config
from nbmilter.daemon.outbound import as_sent
from nbmilter.filter import Filter
from nbmilter.learning.teaching import Submission, learn
from nbmilter.message.header import header_end, message_header
from nbmilter.message.sender import read_sender
from nbmilter.policy import Envelope
from nbmilter.scanner import Scanner
from nbmilter.store.accounts import Accounts, Sent
from nbmilter.store.journal import Author

_MOST_MESSAGES, _RUN, _READERS, _NEW_READERS, _NEWSLETTERS = 6000, 40, 500, 25, 10
_WRITTEN_BY_THE_SENDER = re.compile(
    rb"(?mi)^(?:Subject|Date|Message-ID|MIME-Version|Content-[\w-]+|In-Reply-To|References"
    rb"|X-Mailer|User-Agent):.*\n(?:[ \t].*\n)*"
)
_numbers = itertools.count()


def _submitted(scanner: Scanner, entry: Entry) -> Sent:
    raw = entry.path.read_bytes()
    end = header_end(raw)
    fields = b"".join(_WRITTEN_BY_THE_SENDER.findall(raw[:end]))
    raw = b"From: ann@example.org\nTo: someone@example.com\n" + fields + raw[end:]
    envelope = Envelope("ann@example.org", authenticated=True, login="ann")
    return as_sent(scanner, scanner.scan(raw, envelope), envelope)


def _strangers(count: int) -> list[str]:
    return [f"{next(_numbers)}@example.com" for _ in range(count)]


def _passing(store: Accounts, mail: Iterable[Sent], recipients: Iterable[str] = ()) -> int | None:
    """How many messages a new account sends before its alarm. None if it raises none."""
    account, listed = str(next(_numbers)), iter(recipients)
    for count, sent in enumerate(mail):
        to = [next(listed, None) or _strangers(1)[0]]
        if store.note([sent._replace(account=account, outsiders=to)]):
            return count
    return None


def _newsletter_alarms(store: Accounts, issue: Sent) -> bool:
    """Its readers have had one mailing. Each gets a message of their own, the new ones last."""
    account, readers = str(next(_numbers)), _strangers(_READERS)
    store.note([Sent(account, readers, (), "an earlier issue", False)])
    store.sql.execute("UPDATE messages SET time = time - 30 * 86400 WHERE account = ?", [account])
    everyone = readers + _strangers(_NEW_READERS)
    return bool(store.note([issue._replace(account=account, outsiders=[to]) for to in everyone]))


def _runs(mail: list[Sent]) -> list[list[Sent]]:
    return [mail[at : at + _RUN] for at in range(0, len(mail) - _RUN + 1, _RUN)]


def _some(outcomes: list[bool]) -> str:
    return f"{sum(outcomes)} of {len(outcomes)}"


def _measure(corpus: Corpus, is_taught: bool) -> dict[str, str]:
    entries = corpus.entries[:_MOST_MESSAGES]
    taught, later = entries[: len(entries) // 2], entries[len(entries) // 2 :]
    with scratch(in_memory=True) as folder, Filter(Config(state_dir=folder)) as site:
        if is_taught:
            lessons = [
                Submission(e.path.read_bytes(), e.is_spam, is_corpus_text=True) for e in taught
            ]
            with site.builder() as builder:
                learn(builder, lessons, Author("benchmark"), force=True)
        with site.scanner() as scanner:
            sent = {entry: _submitted(scanner, entry) for entry in later}
        ham, spam = ([sent[e] for e in later if e.is_spam == label] for label in (False, True))
        by_author = defaultdict(list)
        for entry in (each for each in later if not each.is_spam):
            author = read_sender(message_header(entry.path.read_bytes())).address
            by_author[author].append(sent[entry])
        busy = [mail[:_READERS] for mail in by_author.values() if len(mail) >= 5]
        issues = sorted(ham, key=lambda each: not each.is_spam)[:_NEWSLETTERS]
        with Accounts(folder) as store:
            authors = [_passing(store, mail) is not None for mail in busy]
            runs = [_passing(store, mail) is not None for mail in _runs(ham)]
            newsletters = [_newsletter_alarms(store, issue) for issue in issues]
            thieves = [_passing(store, mail) for mail in _runs(spam)]
    passed = [count for count in thieves if count is not None]
    return {
        "Ham that scores as spam": f"{statistics.mean(each.is_spam for each in ham):.1%}",
        "False alarms: authors of 5 or more ham, all to strangers": _some(authors),
        f"False alarms: runs of {_RUN} ham, all to strangers": _some(runs),
        "False alarms: newsletters, made of ham that scores as spam first": _some(newsletters),
        "Spam that scores as spam": f"{statistics.mean(each.is_spam for each in spam):.1%}",
        f"Runs of {_RUN} spam: stopped": _some([count is not None for count in thieves]),
        "Stopped within ten messages": _some([n is not None and n < 10 for n in thieves]),
        "Messages that passed first, median": f"{statistics.median(passed):g}" if passed else "-",
    }


@benchmark_command
def main(corpora: list[Corpus]) -> None:
    columns = {corpus.name: _measure(corpus, is_taught=True) for corpus in corpora}
    columns[f"{corpora[-1].name}, untaught"] = _measure(corpora[-1], is_taught=False)
    report.print_columns("A stolen account", "", columns)


if __name__ == "__main__":
    main()
