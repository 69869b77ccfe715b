"""What every classifier offers. Scores are finite log-odds of spam."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

from numpy.typing import NDArray

from nbmilter.mail.document import Document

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


class Learned(NamedTuple):
    log_odds_before: float
    weight: Weight


class Credit(NamedTuple):
    """The terms on which a lesson is learned."""

    share: float = 1.0
    """Of the weight that it would otherwise get."""
    is_guarded: bool = False
    """It hardly moves the features that the other class is known to have."""
    is_self_taught: bool = False
    adjusts_influence: bool = True
    """Only a fair sample of true labels can say which features deserve more influence."""


Cells = Mapping[str, tuple[NDArray[Any], NDArray[Any]]]
"""By array: indexes, and the rows that are there."""


class Model(Protocol):
    def assess(self, document: Document) -> Assessment: ...

    def arrays(self) -> Arrays: ...


class Learner(Model, Protocol):
    """A model that learns one message at a time.

    Its scores depend only on the set of (document, label, weight) added, never on their order.
    """

    def learn(self, document: Document, is_spam: bool) -> Learned:
        """Choose the lesson's weight from the model as it stands, and add it."""

    def add(self, document: Document, is_spam: bool, weight: Weight) -> None: ...

    def subtract(self, document: Document, is_spam: bool, weight: Weight) -> None: ...


@runtime_checkable
class BulkModel(Protocol):
    def assess_all(self, documents: Iterable[Document]) -> list[Assessment]:
        """The same as one at a time, and quicker."""


@runtime_checkable
class GuardedLearner(Learner, Protocol):
    """A learner that can take a lesson in part, and tell which cells of its arrays it changed."""

    learning_only: ClassVar[frozenset[str]]
    """The arrays that scoring does not read."""

    def learn_on_credit(
        self, document: Document, is_spam: bool, credit_at: Callable[[float], Credit]
    ) -> Learned:
        """`credit_at` is given the document's log-odds before the lesson."""

    def note_changes(self) -> None: ...

    def changed_cells(self) -> Cells | None:
        """Since `note_changes`. None if that was not called, or if most of the model changed."""
