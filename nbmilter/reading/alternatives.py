"""Which parts of a message a mail reader shows.

Spam puts innocent text where nobody sees it, to dilute its own. Of a multipart/alternative, readers
show one part: the HTML if there is any, and the last among equals. Of a multipart/related they show
the root page, and the other parts are its pictures and styles. They offer an invitation or an
attached file beside the text, so those count too.
"""

from collections.abc import Sequence

from nbmilter.reading.formats import Format
from nbmilter.reading.mime import Part

_NOTHING, _OTHER, _PLAIN, _HTML = range(4)
_PREFERENCES = {b"text/plain": _PLAIN, b"text/html": _HTML}
_NO_PARENT = -1


def shown_parts(parts: Sequence[Part], formats: Sequence[Format | None]) -> list[int]:
    """The index of each part to read. A part whose format is None has nothing to read."""
    if len(parts) == 1:
        return [0] if formats[0] else []
    parents = _parents(parts)
    children: dict[int, list[int]] = {}
    for at, parent in enumerate(parents):
        children.setdefault(parent, []).append(at)

    # A container is as good as the best part in it.
    ranks = list(map(_rank, parts, formats))
    for at in reversed(range(len(parts))):
        if (parent := parents[at]) != _NO_PARENT:
            is_multipart = parts[parent].media_type.startswith(b"multipart/")
            ranks[parent] = max(
                ranks[parent], ranks[at] if is_multipart else min(ranks[at], _OTHER)
            )

    shown = set(children[_NO_PARENT])
    for at, part in enumerate(parts):
        if at in shown and (inner := children.get(at)):
            body = _body_among(inner, part, parts, ranks)
            invitations = [each for each in inner if formats[each] == "calendar"]
            shown.update(inner if body is None else [body, *invitations[-1:]])
            # Readers offer an attached page or message wherever it stands.
            shown.update(each for each in inner if _is_file(parts[each], formats[each]))
    return [at for at in sorted(shown) if formats[at]]


def _parents(parts: Sequence[Part]) -> list[int]:
    parents, ancestors = [], [_NO_PARENT]
    for at, part in enumerate(parts):
        del ancestors[part.depth + 1 :]
        parents.append(ancestors[-1])
        ancestors.append(at)
    return parents


def _rank(part: Part, format_: Format | None) -> int:
    if format_ in (None, "calendar"):
        return _NOTHING
    return _OTHER if part.is_attachment else _PREFERENCES.get(part.media_type, _OTHER)


def _body_among(
    inner: list[int], container: Part, parts: Sequence[Part], ranks: list[int]
) -> int | None:
    """The one part that the container shows. None if it shows them all."""
    if container.media_type == b"multipart/alternative":
        return max(reversed(inner), key=ranks.__getitem__)
    if container.media_type == b"multipart/related":
        start = container.parameters.get(b"start")  # RFC 2387 3.2
        root = next((at for at in inner if start in (None, parts[at].content_id)), None)
        return root if root is not None and ranks[root] == _HTML else None
    return None


def _is_file(part: Part, format_: Format | None) -> bool:
    is_offered = part.is_attachment or bool(part.name and part.media_type not in _PREFERENCES)
    return is_offered and format_ not in ("plain", "calendar")
