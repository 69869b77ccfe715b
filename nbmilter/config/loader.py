"""Find and read the config file. Every error names the file, the line, the key and a fix."""

import contextlib
import dataclasses
import functools
import os
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from nbmilter.config import rules, values
from nbmilter.config.keys import Conflict, Key
from nbmilter.config.rules import Condition, Rule, Rules
from nbmilter.config.schema import Config, RecipientSettings
from nbmilter.errors import UserError

MAX_FILE_SIZE = 4 * 2**20
_MAX_DEPTH = 100
_SYSTEM_CONFIG = Path("/etc/nbmilter/nbmilter.yaml")
# `section: off` is short for `off` as the value of this key.
_MAIN_SWITCHES = ("listen", "url", "sample", "messages")
_AMENDABLE = ("thresholds", "policy", "recipients", "rules")
# Sections whose keys are the user's own.
_NAME_READERS = {"recipients": values.address_or_domain, "users.logins": values.login}


class ConfigError(UserError):
    pass


def find_config(given: Path | None) -> Path | None:
    if given is not None:
        return given.absolute()
    if from_environment := os.environ.get("NBMILTER_CONFIG"):
        return Path(from_environment).absolute()
    return _SYSTEM_CONFIG if _SYSTEM_CONFIG.exists() else None


def load_config(path: Path | None) -> Config:
    return Config() if path is None else parse_config(read_config_text(path), path)


def read_config_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_SIZE + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}:{line}: this is not UTF-8; save the file as UTF-8") from None
    if len(text) > MAX_FILE_SIZE:
        raise ConfigError(f"{path}: larger than 4 MB, the limit for a config file")
    return text


def parse_config(text: str, path: Path) -> Config:
    return _Reader(path).config(_compose(text, path))


def amended_config(config: Config, text: str, name: str) -> Config:
    """`config` with some lines of policy laid over it. Errors call the lines by `name`.

    Their thresholds replace its own, their entries join its lists, and their rules come before its
    rules and replace any of the same name.
    """
    if len(text) > MAX_FILE_SIZE:
        raise ConfigError(f"{name}: larger than 4 MB, the limit for a config file")
    path = Path(name)
    root = _compose(textwrap.dedent(text.removeprefix("\N{BOM}").replace("\r\n", "\n")), path)
    return _Reader(path).amended(config, root)


def written_keys(text: str, path: Path) -> set[str]:
    """The dotted keys that a valid file gives a value."""

    def walk(node: yaml.Node | None, name: str) -> Iterator[str]:
        if isinstance(node, yaml.MappingNode):
            for key_node, value_node in node.value:
                yield from walk(value_node, _join(name, _canonical(key_node.value)))
        elif not _is_empty(node):
            yield name

    return set(walk(_compose(text, path), ""))


@functools.lru_cache(maxsize=1)  # A reload asks for the config, and then for the written keys.
def _compose(text: str, path: Path) -> yaml.Node | None:
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # It comes with text pasted from a web page.
    # YAML forbids tabs even where they cannot be misread: after the indentation.
    text = re.sub(r"(?m)(?<=\S) *\t[ \t]*|^[ \t]+(?=#|$)", " ", text)
    if indented := re.search(r"(?m)^ *\t", text):
        line = text.count("\n", 0, indented.start()) + 1
        raise ConfigError(f"{path}:{line}: indented with a tab; YAML needs spaces")
    try:
        return _nodes(text)
    except yaml.MarkedYAMLError as error:
        # Only the problem is quoted, not the line, which may hold a password.
        is_in_token = "scanning" in (error.context or "")
        mark = (error.context_mark if is_in_token else None) or error.problem_mark
        raise ConfigError(
            f"{path}:{mark.line + 1 if mark else 1}: not valid YAML ({error.problem}); "
            "check the indentation, and put quotes around a value with : [ @ * or %"
        ) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(f"{path}:{line}: a control character; save the file as UTF-8") from None
    except RecursionError:
        raise ConfigError(f"{path}: nested too deeply") from None


def _nodes(text: str) -> yaml.Node | None:
    # libyaml is several times quicker, but has less to say about an error.
    if yaml.__with_libyaml__:
        with contextlib.suppress(yaml.YAMLError):
            _check_depth(text)
            return yaml.compose(text, yaml.CBaseLoader)
    return yaml.compose(text, yaml.BaseLoader)


def _check_depth(text: str) -> None:
    """Where Python would raise, libyaml's composer overflows the stack."""
    depth = 0
    for event in yaml.parse(text, yaml.CBaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
            if depth > _MAX_DEPTH:
                raise RecursionError
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1


def _canonical(name: str) -> str:
    return name.lower().replace("-", "_")


def _join(section: str, name: str) -> str:
    return f"{section}.{name}" if section else name


def _key_name(field: dataclasses.Field[Any]) -> str:
    return field.name.removesuffix("_")  # `from` is a word of Python's.


def _is_empty(node: yaml.Node | None) -> bool:
    return node is None or node.value == ""


def schema_keys(section: Any, prefix: str = "") -> Iterator[tuple[str, Key, Any]]:
    """The dotted name, declaration and value of every key in a section and those inside it."""
    for field in dataclasses.fields(section):
        name, value = _join(prefix, _key_name(field)), getattr(section, field.name)
        if "key" in field.metadata:
            yield name, field.metadata["key"], value
        elif dataclasses.is_dataclass(value):
            yield from schema_keys(value, name)


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._doubts: list[str] = []

    def config(self, root: yaml.Node | None) -> Config:
        config: Config = self._section(Config, root, "")
        if root is not None and (entry := self._entries(root, "").get("recipients")):
            config = dataclasses.replace(config, recipients=self._recipients(entry[1], config))
        return dataclasses.replace(config, doubts=tuple(self._doubts))

    def amended(self, config: Config, root: yaml.Node | None) -> Config:
        entries = self._entries(root, "") if root else {}
        if not entries:
            raise ConfigError(f"{self._path}: nothing to try; write thresholds, lists or rules")
        for name, (key_node, _) in entries.items():
            if name not in _AMENDABLE:
                problem = f"cannot be tried; {values.suggestion(name, _AMENDABLE)}"
                raise self._error(key_node, name, problem)
        changed: Config = self._section(Config, root, "", config)
        written = (
            self._entries(entries["recipients"][1], "recipients") if "recipients" in entries else {}
        )
        recipients: dict[str, RecipientSettings] = {}
        for pattern in sorted({*config.recipients, *written}, key=lambda pattern: "@" in pattern):
            domain = pattern.rpartition("@")[2] if "@" in pattern else ""
            was = config.recipients.get(domain, config).thresholds
            now = recipients.get(domain, changed).thresholds
            own, name = (
                config.recipients.get(pattern, RecipientSettings(was)),
                f"recipients.{pattern}",
            )
            # A threshold that equals the one above it is taken to be inherited.
            kept = {
                key: each for key, each in vars(own.thresholds).items() if each != vars(was)[key]
            }
            try:
                own = dataclasses.replace(own, thresholds=dataclasses.replace(now, **kept))
            except Conflict as conflict:
                raise ConfigError(f"{self._path}: {name}.thresholds: {conflict}") from None
            node = written[pattern][1] if pattern in written else None
            recipients[pattern] = self._section(RecipientSettings, node, name, own) if node else own
        return dataclasses.replace(changed, recipients=recipients)

    def _error(self, node: yaml.Node, name: str, problem: str) -> ConfigError:
        where = f"{self._path}:{node.start_mark.line + 1}"
        return ConfigError(f"{where}: {name}: {problem}" if name else f"{where}: {problem}")

    def _entries(
        self, node: yaml.Node, section: str, read_name: Any = None
    ) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        if _is_empty(node):
            return {}
        if not isinstance(node, yaml.MappingNode):
            problem = "expected lines of `key: value`, with a space after the colon"
            raise self._error(node, section, problem)
        entries: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        read_name = read_name or _NAME_READERS.get(section, _canonical)
        for key_node, value_node in node.value:
            name = self._scalar(key_node, section, read_name)
            if name in entries:
                first_line = entries[name][0].start_mark.line + 1
                problem = f"duplicate key, already set on line {first_line}; keep one of them"
                raise self._error(key_node, _join(section, name), problem)
            entries[name] = key_node, value_node
        return entries

    def _section(self, kind: Any, node: yaml.Node | None, name: str, inherited: Any = None) -> Any:
        if node is None:
            return kind()
        fields = {_key_name(field): field for field in dataclasses.fields(kind)}
        fields.pop("doubts", None)  # The reader's own findings, and not a key.
        switch = next((key for key in _MAIN_SWITCHES if key in fields), None)
        if switch and isinstance(node, yaml.ScalarNode) and node.value.lower() in values.OFF_WORDS:
            off = self._value(fields[switch].metadata["key"], node, _join(name, switch))
            return kind(**{switch: off})
        is_word = isinstance(node, yaml.ScalarNode) and re.fullmatch(r"\w+", node.value)
        if is_word or isinstance(node, yaml.SequenceNode):
            raise self._error(node, name, f"expected keys here: {', '.join(fields)}")
        entries = self._entries(node, name)
        given = dataclasses.fields(kind) if inherited else ()
        settings = {field.name: getattr(inherited, field.name) for field in given}
        for key, (key_node, value_node) in entries.items():
            dotted = _join(name, key)
            if key not in fields:
                raise self._error(key_node, dotted, f"unknown key; {_hint(key, fields)}")
            if declared := fields[key].metadata.get("key"):
                value = self._value(declared, value_node, dotted)
                if declared.is_list and inherited:
                    value = declared.collect((*settings[fields[key].name], *value))
                settings[fields[key].name] = value
            elif key == "rules":
                settings[key] = self._rules(value_node, dotted, settings.get(key, ()))
            elif dotted != "recipients":
                inner = fields[key].default_factory
                settings[key] = self._section(inner, value_node, dotted, settings.get(key))
        try:
            return kind(**settings)
        except Conflict as conflict:
            blamed = next((key for key in conflict.keys if key in entries), conflict.keys[0])
            at = entries[blamed][0] if blamed in entries else node
            raise self._error(at, _join(name, blamed), str(conflict)) from None

    def _recipients(self, node: yaml.Node, config: Config) -> dict[str, RecipientSettings]:
        entries = self._entries(node, "recipients")
        site = RecipientSettings(config.thresholds)
        recipients: dict[str, RecipientSettings] = {}
        for pattern in sorted(entries, key=lambda pattern: "@" in pattern):
            inherited = RecipientSettings(
                recipients.get(pattern.rpartition("@")[2], site).thresholds
            )
            name = f"recipients.{pattern}"
            recipients[pattern] = self._section(
                RecipientSettings, entries[pattern][1], name, inherited
            )
        return recipients

    def _rules(self, node: yaml.Node, name: str, inherited: tuple[Rule, ...]) -> Rules:
        is_off = isinstance(node, yaml.ScalarNode) and node.value.lower() in {"", *values.OFF_WORDS}
        if not (is_off or isinstance(node, yaml.SequenceNode)):
            raise self._error(node, name, "expected a list; start each rule with `- name:`")
        by_name: dict[str, Rule] = {}
        for each in () if is_off else node.value:
            rule = self._rule(each, name)
            if by_name.setdefault(rule.name.lower(), rule) is not rule:
                raise self._error(each, name, f"two rules are named {rule.name}; rename one")
        kept = (rule for rule in inherited if rule.name.lower() not in by_name)
        return Rules((*by_name.values(), *kept))

    def _rule(self, node: yaml.Node, section: str) -> Rule:
        entries, fields = self._entries(node, section), [*rules.READERS, "header"]
        for key, (key_node, _) in entries.items():
            if key not in (known := ["name", "then", *fields]):
                problem = f"unknown key; {values.suggestion(key, known)}"
                raise self._error(key_node, _join(section, key), problem)
        if "name" not in entries:
            raise self._error(node, section, "this rule has no `name`; give it one")
        name = self._scalar(entries.pop("name")[1], _join(section, "name"), rules.name)
        section = _join(section, name)
        if "then" not in entries:
            raise self._error(node, section, "`then` is missing; write `then: spam`, say")
        outcome = self._scalar(entries.pop("then")[1], _join(section, "then"), rules.outcome)
        if not entries:
            problem = f"it would hold for all mail; add any of {', '.join(fields)}"
            raise self._error(node, section, problem)
        if header := entries.pop("header", None):
            named = self._entries(header[1], _join(section, "header"), rules.header_field)
            if not named:
                raise self._error(header[0], section, "write `header: {NAME: PATTERN}`")
            entries |= named
        conditions = []
        for field, (key_node, value_node) in entries.items():
            read, dotted = (
                rules.READERS.get(field, rules.text_patterns),
                _join(section, key_node.value),
            )
            if not (patterns := tuple(self._items(value_node, dotted, read))):
                raise self._error(key_node, dotted, "the list is empty; give a pattern")
            conditions.append(Condition(field, patterns))
        return Rule(name, tuple(conditions), *outcome)

    def _value(self, declared: Key, node: yaml.Node, name: str) -> Any:
        if name in _NAME_READERS and (node.value or isinstance(node, yaml.MappingNode)):
            return declared.collect(
                (key, self._scalar(value_node, _join(name, key), declared.read))
                for key, (_, value_node) in self._entries(node, name).items()
            )
        if not declared.is_list:
            if _is_empty(node) and name != "policy.recipient_delimiter":  # As in Postfix, off.
                raise self._error(node, name, "the value is missing; give one or remove the line")
            if name.endswith(".listen"):
                return self._addresses(declared, node, name)
            return self._anchored(self._scalar(node, name, declared.read))

        def read_items(text: str) -> list[Any]:
            if text.lower() in values.OFF_WORDS:
                return []
            if isinstance(node, yaml.ScalarNode) and not node.style and text.startswith("-"):
                # Without a space after each dash, YAML takes a list's lines for one text.
                text = re.sub(r"(?<!\S)-", "", text)
            return [declared.read(item) for item in re.findall(r"[^\s,;]+", text)]

        return declared.collect(self._items(node, name, read_items))

    def _addresses(self, declared: Key, node: yaml.Node, name: str) -> tuple[Any, ...]:
        def read_items(text: str) -> list[Any]:
            # A path may hold spaces, so it runs to the end of the text or to the next path.
            items = re.findall(r"(?i)unix:.*?(?=[\s,;]+unix:|$)|[^\s,;]+", text)
            return [self._anchored(declared.read(item)) for item in items]

        addresses = dict.fromkeys(self._items(node, name, read_items))
        if None in addresses and len(addresses) > 1:
            raise self._error(node, name, "off cannot go with an address; keep one or the other")
        return tuple(filter(None, addresses))

    def _items(self, node: yaml.Node, name: str, read_items: Any) -> list[Any]:
        nodes = node.value if isinstance(node, yaml.SequenceNode) else [node]
        return [item for part in nodes for item in self._scalar(part, name, read_items)]

    def _scalar(self, node: yaml.Node, name: str, read: Any) -> Any:
        if not isinstance(node, yaml.ScalarNode):
            raise self._error(node, name, 'expected one value; quote text like "[SPAM]"')
        try:
            return read(node.value.strip())
        except values.Ambiguous as doubt:
            self._doubts.append(str(self._error(node, name, str(doubt))))
            return doubt.safer
        except ValueError as error:
            raise self._error(node, name, str(error)) from None

    def _anchored(self, value: Any) -> Any:
        """Relative paths start at the config file's folder."""
        folder = self._path.absolute().parent
        if isinstance(value, values.UnixAddress | values.MaildirAddress):
            return type(value)(folder / value.path)
        return folder / value if isinstance(value, Path) else value


def _hint(unknown: str, siblings: dict[str, Any]) -> str:
    if unknown.rstrip("%").isdecimal():
        return "inside { } a decimal comma starts a new key; write a decimal point"
    section, dot, rest = unknown.partition(".")
    if dot and section in siblings:
        return f"write `{section}:` on a line of its own, and `{rest}:` indented below it"
    hint = values.suggestion(unknown, siblings)
    homes = [name for name, _, _ in schema_keys(Config()) if name.split(".")[-1] == unknown]
    if homes and not hint.startswith("did you mean"):
        return f"did you mean '{homes[0]}'? Check the indentation"
    return hint
