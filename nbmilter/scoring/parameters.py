"""Every tuned number of scoring. `python -m benchmarks.steps` measures what each step earns."""

from typing import NamedTuple


class Parameters(NamedTuple):
    """Weights are in log-odds, where 2.2 is the usual threshold for a tag."""

    most_signs: float = 5.5
    """The bound on the sum of all signs. Content further than this from the threshold is sure."""
    past_threshold: float = 0.5
    """How far beyond a threshold proof takes the score."""
    order: float = 4.6
    """Just past 0.99, so that rounding cannot put a taught message under a threshold of 0.99."""

    address_history: float = 4.5
    party_history: float = 1.5
    """The most that the lessons from an address can weigh, and those from its organisation."""
    imagined_lessons: float = 0.5
    """Added to a sender's lessons, so that the first does not say everything."""
    lessons_to_be_known: int = 2
    """One careless user must not make a look-alike real. The admin's lesson counts as so many."""

    publishers_mark: float = -1.5
    """For each of a publisher's marks but the first."""
    publishers_characters: int = 400
    publishers_links: int = 5

    oddity: float = 1.0
    """A failed check that proves nothing, a look-alike, or replies that go elsewhere."""
    borrowed_name: float = 2.5
    correspondent: float = -2.0
    """The recipient has written to the address, or it answers our message or a known list's."""
    shortest_twin: int = 4
    shortest_misspelt: int = 6
    """Among shorter names of domains, most that look alike or differ by a letter are both real."""

    reporters_for_proof: int = 3
    copy_share: float = 0.6
    """Of its particular wording, and of its opening, that a copy has from the reported message."""
    words_per_phrase: int = 4
    """On average. One changed word spoils its phrase."""
    opening_words: int = 16
    fewest_words: int = 6
    """Fewer particular words tell no mailing apart."""

    one_persons_word: float = 2.5
    """A move to Junk that does not settle its sender, or each user's report of a copy."""
    moves_for_newsletter: int = 1
    moves_for_anyone: int = 2
    moves_for_list: int = 3


PARAMETERS = Parameters()
