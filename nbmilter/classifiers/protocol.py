"""What every classifier offers. Scores are finite log-odds of spam."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

from numpy.typing import NDArray

from nbmilter.message.document import Document

Arrays = Mapping[str, NDArray[Any]]
"""A whole model as plain arrays (no object dtype), which is how it is stored and shared."""

Weight = tuple[int, ...]
"""What one lesson added, in fixed point. The journal keeps it, so that forgetting is exact."""


class Evidence(NamedTuple):
    field: str
    feature: str
    """A readable word or phrase."""
    weight: float
    """Its share of the log-odds: positive for spam."""


class Assessment(NamedTuple):
    log_odds: float
    evidence: Callable[[int], list[Evidence]]
    """Up to so many pieces, strongest first. Worked out only when called."""


Cells = Mapping[str, tuple[NDArray[Any], NDArray[Any]]]
"""By array: indexes, and the rows that are there."""


class Model(Protocol):
    def assess(self, document: Document) -> Assessment: ...

    def arrays(self) -> Arrays: ...


class Learner(Model, Protocol):
    """A model that learns one message at a time.

    Its scores depend only on the set of (document, label, weight) added, never on their order.
    """

    def learn(self, document: Document, is_spam: bool) -> Weight:
        """Choose the lesson's weight from the model as it stands, and add it."""

    def add(self, document: Document, is_spam: bool, weight: Weight) -> None: ...

    def subtract(self, document: Document, is_spam: bool, weight: Weight) -> None: ...


@runtime_checkable
class BulkModel(Protocol):
    def assess_all(self, documents: Iterable[Document]) -> list[Assessment]:
        """The same as one at a time, and quicker."""
