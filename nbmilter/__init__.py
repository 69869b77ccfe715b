"""A naive Bayes spam filter for Postfix. docs/architecture.md is the map.

`Filter` is the Python interface: see docs/python.md.
"""

from nbmilter.errors import UserError

TYPE_CHECKING = False  # Type checkers take it as true, and `typing` is slow to import.
if TYPE_CHECKING:
    from nbmilter.filter import Filter, Result
else:

    def __getattr__(name: str) -> object:
        """NumPy and the rest are imported when first needed."""
        if name not in __all__:
            raise AttributeError(f"module 'nbmilter' has no attribute {name!r}")
        import nbmilter.filter

        return getattr(nbmilter.filter, name)


__all__ = ["Filter", "Result", "UserError"]
