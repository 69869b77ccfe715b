"""Which element of a page lies inside which, with those of a browser's repairs that matter here."""

from collections import defaultdict

# Every page has these two, whether or not it says so. They are counted from the end of the tags.
_HTML, _BODY = -2, -1

_VOID_NAMES = "area base br col embed hr img input link meta source wbr"
_NO_CONTENT = frozenset(["", *_VOID_NAMES.split()])
_NEVER_CLOSED = ("html", "body")
_ENDING_A_PARAGRAPH = """address article aside blockquote center div dl fieldset figure footer form
    h1 h2 h3 h4 h5 h6 header main nav ol p pre section table ul"""
_ENDED_BY = {
    **dict.fromkeys(_ENDING_A_PARAGRAPH.split(), ("p",)),
    **dict.fromkeys(["td", "th"], ("td", "th")),
    **dict.fromkeys(["dd", "dt"], ("dd", "dt", "p")),
    **dict.fromkeys(["tbody", "tfoot"], ("thead", "tbody", "tr")),
    "tr": ("tr", "td", "th"),
    "li": ("li", "p"),
    "a": ("a",),
    "option": ("option",),
    "body": ("head",),
}
"""For a start tag, the open elements that it ends."""
_SAME_AS = {**dict.fromkeys(["h2", "h3", "h4", "h5", "h6"], "h1"), "ol": "ul"}
"""Any heading's end tag ends any other's, and both kinds of list hold items."""


def nest(tags: list[str], names: list[str]) -> tuple[dict[int, int], list[int]]:
    """The parent of each element, and the innermost one that is open after each tag.

    An element is known by the index of its start tag.
    """
    names = list(map(_SAME_AS.get, names, names))
    parents, innermost, current = {_BODY: _HTML}, [], _BODY
    opened: defaultdict[str, list[int]] = defaultdict(lambda: [_BODY])
    tables, lists = opened["table"], opened["ul"]

    def close(name: str, wall: int) -> int:
        """Ends the last such element if it began after `wall`, and all that is open inside it."""
        at, last = current, opened[name][-1]
        while at >= last > wall:
            opened[names[at]].pop()
            at = parents[at]
        return at

    for index, name in enumerate(names):
        if name in _NO_CONTENT:
            pass
        elif (tag := tags[index])[1] == "/":
            if name in _NEVER_CLOSED:
                pass
            elif current >= 0 and name == names[current]:
                opened[name].pop()
                current = parents[current]
            else:
                current = close(name, _BODY if name == "table" else tables[-1])
        elif tag[-2] != "/":
            if name in _ENDED_BY:
                for ended in _ENDED_BY[name]:
                    if opened[ended][-1] > tables[-1]:
                        current = close(ended, lists[-1] if ended == "li" else _BODY)
            parents[index] = current
            opened[name].append(index)
            current = index
        innermost.append(current)
    return parents, innermost
