"""A hypothesis strategy for documents in several scripts, short enough to be scored whole."""

from hypothesis import strategies as st

from nbmilter.message.document import Document

_PIECES = "Free|prize|a|x_1|incomprehensibilities|Приз|été|会議|資|안녕|€|😀|«|!!!| | | |\n"


def documents():
    field = st.lists(st.sampled_from(_PIECES.split("|")), max_size=12).map("".join)
    text = st.builds(lambda piece, times: (piece * times)[:3000], field, st.integers(0, 60))
    return st.builds(Document, field, field, field, text, field, field, field)
