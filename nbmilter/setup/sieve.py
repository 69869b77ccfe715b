"""Writes learn.sieve, which tells `nbmilter-teach` what users do with their mail.

Dovecot must tell a lesson from the many moves that are none without leaving its own process. So
`sources.folders.role_of` is put into Sieve here, from the same names and patterns.
`python -m nbmilter.setup.sieve` prints the copy in conf/dovecot, which knows no site's folders.
"""

import re
import textwrap
from collections.abc import Iterable, Mapping

from nbmilter.sources import folders
from nbmilter.sources.folders import FolderRole

_KINDS = {FolderRole.JUNK: "junk", FolderRole.KEPT: "kept"}
_GAP = "[] _!#*+~'[-]*"
_NAMES_PER_LINE = 20

_SCRIPT = """\
# Written by nbmilter. A folder is "junk", "kept" or "other", as for `nbmilter learn --doveadm`.
require ["copy", "date", "environment", "imap4flags", "imapsieve", "regex", "relational",
  "special-use", "variables", "vnd.dovecot.imapsieve", "vnd.dovecot.pipe"];

if environment :is "imap.cause" "COPY" {{
  set "event" "moved";
}} elsif environment :is "imap.cause" "APPEND" {{
  set "event" "appended";
}} elsif allof (environment :contains "imap.changedflags" "\\\\Deleted", hasflag "\\\\Deleted") {{
  set "event" "deleted";
}} else {{
  stop;
}}

# The user waits while nbmilter-teach runs for each message, so old mail must not slow the emptying
# or uploading of a big folder. Sieve cannot subtract, but these two zones lie eight days apart.
if allof (not string :is "${{event}}" "moved", currentdate :zone "-9600" :matches "date" "*") {{
  if date :zone "+9600" :value "lt" "received" "date" "${{0}}" {{
    stop;
  }}
}}

if environment :matches "imap.mailbox" "*" {{
{here}
}}
if string :is "${{here}}" "other" {{
  stop;
}}

# Only a move into junk or out of it teaches.
if string :is "${{event}}" "moved" {{
  if environment :matches "vnd.dovecot.mailbox-from" "?*" {{
{source}
  }}
  if anyof (
    allof (string :is "${{here}}" "junk", string :is "${{source}}" "junk"),
    allof (string :is "${{here}}" "kept", not string :is "${{source}}" "junk")
  ) {{
    stop;
  }}
}}

set "id" "-";
if header :regex ["Message-ID", "Date", "Subject"] "[ -~]{{1,120}}" {{
  set "id" "${{0}}";
}}
if environment :matches "imap.user" "*" {{
  pipe :copy "nbmilter-teach" ["${{event}}", "${{here}}", "${{1}}", "${{id}}"];
}}
"""

_KIND_OF_FOLDER = """\
set :lower "name" "/${{0}}/";
set "{kind}" "kept";
{declared}if specialuse_exists "${{0}}" "\\\\Junk" {{
  set "{kind}" "junk";
  set "name" "";
}} elsif specialuse_exists "${{0}}" "\\\\Trash" {{
  set "{kind}" "other";
}}
if string :regex "${{name}}" {neither} {{
  set "{kind}" "other";
}} elsif string :is "${{{kind}}}" "kept" {{
  if string :regex "${{name}}" {junk} {{
    set "{kind}" "junk";
    set "name" "${{2}}";
  }} elsif string :regex "${{name}}" {mentions} {{
    set "{kind}" "other";
  }}
}}
if allof (string :is "${{{kind}}}" "junk", string :regex "${{name}}" {denies}) {{
  set "{kind}" "other";
}}"""

_DECLARED = """\
if string :regex "${{name}}" {pattern} {{
  set "{kind}" "{its_kind}";
  set "name" "${{2}}";
}} els"""


def learn_script(declared: Mapping[str, FolderRole]) -> str:
    """`declared` has the folders to which Dovecot's configuration gives a role, by name."""
    return _SCRIPT.format(
        here=textwrap.indent(_kind_of_folder("here", declared), "  "),
        source=textwrap.indent(_kind_of_folder("source", declared), "    "),
    )


def quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def _kind_of_folder(kind: str, declared: Mapping[str, FolderRole]) -> str:
    """Sets the variable `kind` for the folder in ${0}. `name` holds the levels still to judge."""
    branches = ""
    for name in sorted(declared, key=lambda name: (-len(folders.levels_of(name)), name)):
        levels = "[./]".join(map(_escaped, folders.levels_of(name)))
        pattern = quoted(f"^/(inbox[./])?{_lower(levels)}([./].*)")
        branches += _DECLARED.format(
            pattern=pattern, kind=kind, its_kind=_KINDS.get(declared[name], "other")
        )
    neither = [
        name for role, names in folders.NAMES.items() if role not in _KINDS for name in names
    ]
    return _KIND_OF_FOLDER.format(
        kind=kind,
        declared=branches,
        neither=_any_level(neither),
        junk=_any_level(folders.NAMES[FolderRole.JUNK]),
        mentions=quoted("|".join(_spellings(folders.MENTIONS_OF_SPAM))),
        denies=quoted(folders.DENIES_SPAM),
    )


def _any_level(names: Iterable[str]) -> str:
    """A list of patterns for a level with one of these names. ${2} is what lies below it."""
    words = [re.sub(r"[ '-]", "[ _'-]?", each) for each in _spellings(names)]
    lines = (words[at : at + _NAMES_PER_LINE] for at in range(0, len(words), _NAMES_PER_LINE))
    patterns = (f"[./]{_GAP}({'|'.join(line)}){_GAP}([./].*)" for line in lines)
    return "[\n    " + ",\n    ".join(map(quoted, patterns)) + "\n  ]"


def _spellings(names: Iterable[str]) -> list[str]:
    """Sieve can lower ASCII letters alone, and knows nothing of accents."""
    forms = (
        _lower(cased)
        for name in names
        for form in (name, folders.without_accents(name))
        for cased in (form, form.capitalize(), form.title(), form.upper())
    )
    return list(dict.fromkeys(forms))


def _lower(text: str) -> str:
    return text.encode().lower().decode()


def _escaped(text: str) -> str:
    return re.sub(r"[\\^$.|?*+()\[{]", r"\\\g<0>", text)


if __name__ == "__main__":
    print(learn_script({}), end="")
