"""`python -m benchmarks.robustness INDEX...`: the default model under poor training and padding."""

import calendar
import functools
import html
import math
import random
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from email import message_from_bytes
from email.message import Message

import click
import numpy as np

from benchmarks import report
from benchmarks.command import benchmark_command
from benchmarks.corpus import Corpus
from nbmilter.classifiers import registry
from nbmilter.classifiers.protocol import Learner, Model
from nbmilter.config.schema import ModelSettings, Thresholds
from nbmilter.evaluation.measures import ranking_error
from nbmilter.learning.recipe import DEFAULT_SETTINGS, choose_recipe, fresh_learner, starter_recipe
from nbmilter.learning.training import interleaved
from nbmilter.message.decoding import decode_text
from nbmilter.message.document import Document, Example, Site
from nbmilter.reading.reader import arrival_time, read_message

_TAG = math.log(Thresholds().tag / (1 - Thresholds().tag))
_AFTER_THE_STARTERS_CORPUS = calendar.timegm((2005, 1, 1, 0, 0, 0))
_WRONG_LABELS = 0.03
_FEW_LESSONS = 100
_DRAWS = 5
_PADDING_WORDS = 500
# Chinese has no spaces, and its words have about two characters.
_WORD = re.compile(r"(?:[\u4e00-\u9fff]{1,2}|[^\s\u4e00-\u9fff]+)\s*")

Scored = list[tuple[bool, float]]
"""For each message tested, whether it is spam, and its log-odds."""


def _empty() -> Learner:
    return registry.empty_learner(DEFAULT_SETTINGS)


def _mixed(mail: list[Example]) -> list[Example]:
    return interleaved(*([each for each in mail if each.is_spam == label] for label in (1, 0)))


def _shuffled(mail: list[Example], seed: int = 0) -> list[Example]:
    return random.Random(seed).sample(mail, len(mail))


def _tested(model: Model, mail: Iterable[Example]) -> Scored:
    return [(is_spam, model.assess(document).log_odds) for document, is_spam in mail]


def _online(mail: list[Example], wrong_labels: float = 0) -> Scored:
    model, chance = _empty(), random.Random(0)
    scored = []
    for document, is_spam in mail:
        scored.append((is_spam, model.assess(document).log_odds))
        model.learn(document, is_spam != (chance.random() < wrong_labels))
    return scored


def _with_spam_share(mail: list[Example], share: float) -> list[Example]:
    """The same order, with the class that is too common thinned."""
    spam = sum(each.is_spam for each in mail)
    excess_of_spam = (spam / share) / ((len(mail) - spam) / (1 - share))
    kept, chance = {True: 1 / excess_of_spam, False: excess_of_spam}, random.Random(0)
    return [each for each in mail if chance.random() < kept[each.is_spam]]


def _only_mistakes(mail: list[Example], min_messages: int) -> Scored:
    """As the daemon learns: on the starter below `min_messages`, and re-weighting as it goes."""
    settings = ModelSettings(min_messages=min_messages)
    recipe = choose_recipe(settings, 0, 0)
    model, lessons, scored = fresh_learner(recipe), [], []
    spam = weighed = 0
    for document, is_spam in mail:
        log_odds = model.assess(document).log_odds
        scored.append((is_spam, log_odds))
        if (log_odds >= _TAG) == is_spam:
            continue
        model.learn(document, is_spam)
        lessons.append(Example(document, is_spam))
        spam += is_spam
        wanted = choose_recipe(settings, spam, len(lessons) - spam)
        if wanted != recipe or len(lessons) >= 1.05 * weighed:
            recipe, model, weighed = wanted, fresh_learner(wanted), len(lessons)
            for lesson in _mixed(lessons):
                model.learn(*lesson)
    return scored


def _few_lessons(mail: list[Example]) -> Scored:
    scored = []
    for seed in range(_DRAWS):
        drawn = _shuffled(mail, seed)
        spam, ham = ([each for each in drawn if each.is_spam == label] for label in (1, 0))
        half = _FEW_LESSONS // 2
        model = registry.train(DEFAULT_SETTINGS, interleaved(spam[:half], ham[:half]))
        scored += _tested(model, (spam[half:] + ham[half:])[seed::_DRAWS])
    return scored


_TRAINING: dict[str, Callable[[list[Example]], Scored]] = {
    "Every message, in order": _online,
    "In reverse order": lambda mail: _online(mail[::-1]),
    "Shuffled": lambda mail: _online(_shuffled(mail)),
    "Thinned to 80% spam": lambda mail: _online(_with_spam_share(mail, 0.8)),
    "Thinned to 15% spam": lambda mail: _online(_with_spam_share(mail, 0.15)),
    "3% of labels wrong": functools.partial(_online, wrong_labels=_WRONG_LABELS),
    "50 spam and 50 ham in all": _few_lessons,
    "Only mistakes, from nothing": functools.partial(_only_mistakes, min_messages=0),
}
_STARTER: dict[str, Callable[[list[Example]], Scored]] = {
    "Only mistakes, on the starter": functools.partial(
        _only_mistakes, min_messages=ModelSettings().min_messages
    ),
    "The starter alone": lambda mail: _tested(fresh_learner(starter_recipe()), mail),
}


def _summary(scored: Scored) -> str:
    is_spam, log_odds = map(np.array, zip(*scored, strict=True))
    is_tagged = log_odds >= _TAG
    return (
        f"{ranking_error(is_spam, log_odds):.3f}; {is_tagged[~is_spam].mean():.2%}; "
        f"{is_tagged[is_spam].mean():.0%}"
    )


def _hammiest_words(mail: list[Example]) -> list[str]:
    """What an attacker would choose who could read the site's mail."""
    seen: dict[bool, Counter[str]] = {True: Counter(), False: Counter()}
    for document, is_spam in mail:
        seen[is_spam].update(set(re.findall(r"[a-z]{3,}|[\u4e00-\u9fff]{2}", document.text)))
    return sorted(seen[False], key=lambda word: ((seen[True][word] + 1) / seen[False][word], word))


def _padded(raw: bytes, words: str, *, is_hidden: bool) -> bytes:
    """The message with the words after each text part, whose text is otherwise as it was."""
    message = message_from_bytes(raw)
    for part in message.walk():
        if part.get_content_maintype() == "text":
            _pad_part(part, words, is_hidden)
    return str(message).encode(errors="replace")


def _pad_part(part: Message, words: str, is_hidden: bool) -> None:
    text = decode_text(part.get_payload(decode=True), (part.get_content_charset() or "").encode())
    if is_hidden and part.get_content_subtype() != "html":
        text = html.escape(text)
        part.set_type("text/html")
    text += f'<div style="display:none">{words}</div>' if is_hidden else f"\n{words}"
    del part["Content-Transfer-Encoding"]
    part.set_payload(text, "utf-8")


def _padding(corpus: Corpus, mail: list[Example]) -> Iterator[tuple[str, str]]:
    """Learn a random three quarters, and pad the other spam. Its header is left as it was."""
    order = random.Random(0).sample(range(len(mail)), len(mail))
    cut = 3 * len(order) // 4
    learned = [mail[number] for number in order[:cut]]
    model = registry.train(DEFAULT_SETTINGS, learned)
    ham_words = _WORD.findall(" ".join(each.document.text for each in learned if not each.is_spam))
    hammiest, chance = _hammiest_words(learned)[: 4 * _PADDING_WORDS], random.Random(0)

    def stretch_of_ham() -> str:
        start = chance.randrange(len(ham_words) - _PADDING_WORDS)
        return "".join(ham_words[start : start + _PADDING_WORDS])

    def chosen_words() -> str:
        return " ".join(chance.choices(hammiest, k=_PADDING_WORDS))

    def caught(documents: list[Document]) -> str:
        log_odds = np.array([model.assess(document).log_odds for document in documents])
        return f"{(log_odds >= _TAG).mean():.0%}; {(log_odds >= 0).mean():.0%}"

    spam = [number for number in order[cut:] if mail[number].is_spam]
    yield "Nothing", caught([mail[number].document for number in spam])
    for name, words in (
        ("The site's own ham", stretch_of_ham),
        ("Its hammiest words", chosen_words),
    ):
        for is_hidden in (False, True):
            documents = []
            for number in spam:
                raw = corpus.entries[number].path.read_bytes()
                padded = read_message(_padded(raw, words(), is_hidden=is_hidden), Site()).document
                documents.append(mail[number].document._replace(text=padded.text, html=padded.html))
            yield f"{name}, {'hidden in HTML' if is_hidden else 'visible'}", caught(documents)


@benchmark_command
@click.option("--only", type=click.Choice(["training", "padding"]))
def main(corpora: list[Corpus], only: str | None) -> None:
    """Measure the default model on each TREC INDEX, trained as sites train, and under attack."""
    training, padding = {}, {}
    for corpus in corpora:
        report.progress(corpus.name)
        mail, later_mail = [], []
        for entry in corpus.entries:
            raw = entry.path.read_bytes()
            mail.append(Example(read_message(raw, Site()).document, entry.is_spam))
            if (arrival_time(raw) or math.inf) > _AFTER_THE_STARTERS_CORPUS:
                later_mail.append(mail[-1])
        if only != "padding":
            is_enough = len(later_mail) > len(mail) / 10
            training[corpus.name] = {
                **{name: _summary(run(mail)) for name, run in _TRAINING.items()},
                **{
                    name: _summary(run(later_mail)) if is_enough else "-"
                    for name, run in _STARTER.items()
                },
            }
        if only != "training":
            padding[corpus.name] = dict(_padding(corpus, mail))
    if training:
        report.print_columns("(1−AUC)%; ham tagged; spam tagged", "Training", training)
    if padding:
        report.print_columns("Spam tagged; at least unsure", "500 words appended", padding)


if __name__ == "__main__":
    main()
