"""Says what is wrong with arguments, naming the field and never quoting its value, which may be a secret."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from ..core import codec
from ..core.errors import did_you_mean
from .schema_outline import Node, step_into
from .schema_parts import TYPE_NAMES, Parts
from .values import DECIMAL_PATTERN

_MOST_FAULTS = 5
_LOCAL_KEYWORDS = {
    *("type", "enum", "const", "format", "pattern", "minLength", "maxLength", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems", "uniqueItems"),
    *("required", "dependentRequired", "minProperties", "maxProperties"),
}
_OTHER_KEYWORDS = ("not", "contains", "propertyNames", "dependencies", "unevaluatedProperties", "unevaluatedItems")


def field_name(path: list[Any]) -> str:
    text = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")
    text = text if len(text) <= 120 else f"{text[:60]}…{text[-59:]}"
    return f"'{codec.clean(text, 120)}'" if text else "the arguments"


class Faults:
    """Finds what is wrong. It goes only into what fails, and in a union only into the choice most likely meant."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    def describe(self, arguments: dict[str, Any]) -> str:
        return "; ".join(dict.fromkeys(islice(self._find("#", arguments, [], ()), _MOST_FAULTS)))

    def _find(self, pointer: str, value: Any, path: list[Any], within: tuple[str, ...]) -> Iterator[str]:
        """`within` holds the parts that led here for this same value, since references may run in a circle."""
        if pointer in within or self._parts.passes(pointer, value):
            return
        node, found = self._parts.nodes[pointer], False
        if node is False:
            yield self._unexpected(pointer, path)
            return
        for fault in self._explain(pointer, node, value, path, (*within, pointer)):
            found = True
            yield fault
        if not found:
            rules = " or ".join(f"{word} {codec.dumps(node[word])}" for word in _OTHER_KEYWORDS if word in node)
            yield f"{field_name(path)}: it breaks the rule {codec.clean(rules, 300) or 'that the schema has for it'}"

    def _explain(self, pointer: str, node: Node, value: Any, path: list[Any], within: tuple[str, ...]) -> Iterator[str]:
        parts = self._parts
        local = parts.of_keywords({word: node[word] for word in node if word in _LOCAL_KEYWORDS})
        yield from (_word(error, node, path) for error in local.iter_errors(value))
        if isinstance(value, dict | list):
            for step, item in value.items() if isinstance(value, dict) else enumerate(value):
                for child in parts.children(pointer, step):
                    yield from self._find(child, item, [*path, step], ())
        others = [*parts.targets(pointer), *_listed(pointer, node, "allOf")]
        if "if" in node:
            others.append(f"{pointer}/{'then' if parts.passes(f'{pointer}/if', value) else 'else'}")
        if isinstance(value, dict):
            names = [name for name in node.get("dependentSchemas", ()) if name in value]
            others += [step_into(pointer, "dependentSchemas", name) for name in names]
        for other in others:
            yield from self._find(other, value, path, within)
        for word in ("anyOf", "oneOf"):
            choices = _listed(pointer, node, word)
            passed = sum(parts.passes(choice, value) for choice in choices)
            if passed > 1 and word == "oneOf":
                yield f"{field_name(path)}: it fits more than one of the forms, of which it must fit just one"
            elif choices and not passed:
                yield from self._in_union(choices, value, path, within)

    def _in_union(self, choices: list[str], value: Any, path: list[Any], within: tuple[str, ...]) -> Iterator[str]:
        kind, places = TYPE_NAMES[type(value)], {choice: self._parts.place(choice) for choice in choices}
        kinds = {kind, "number"} if kind == "integer" else {kind}
        fitting = [choice for choice, place in places.items() if not place.types or place.types & kinds]
        if not fitting:
            wanted = dict.fromkeys(name for place in places.values() for name in sorted(place.types))
            yield f"{field_name(path)} must be {' or '.join(wanted)}, not {kind}"
            return
        if isinstance(value, dict):
            tags = {choice: self._tags(choice) for choice in fitting}
            for name in value if len(fitting) > 1 else ():
                if all(name in tags[choice] and value[name] not in tags[choice][name] for choice in fitting):
                    yield _one_of([*path, name], [option for choice in fitting for option in tags[choice][name]])
                    return

            def likeness(choice: str) -> tuple[int, int]:
                agreed = sum(
                    1 if value[name] in options else -1 for name, options in tags[choice].items() if name in value
                )
                return agreed, len(places[choice].fields & value.keys())

            fitting = [max(fitting, key=likeness)]
        yield from self._find(fitting[0], value, path, within)

    def _tags(self, choice: str) -> dict[str, list[Any]]:
        """The fields of a choice that take only listed values, with those values."""
        place, tags = self._parts.place(choice), dict[str, list[Any]]()
        for name in place.fields:
            for node in place.child(name).choices.values():
                if options := [node["const"]] if "const" in node else node.get("enum"):
                    tags.setdefault(name, []).extend(options)
        return tags

    def _unexpected(self, pointer: str, path: list[Any]) -> str:
        """`pointer` is the part that allows nothing, within that of the object."""
        hint, box = "", pointer.rpartition("/")[0]
        if path and box in self._parts.nodes and (names := self._parts.place(box).fields):
            hint = did_you_mean(str(path[-1])[:200], names) or f" It takes: {', '.join(sorted(names))}."
        whole = "an argument of this tool" if len(path) < 2 else f"a field of {field_name(path[:-1])}"
        return f"{field_name(path)} is not {whole}.{hint}"


def _listed(pointer: str, node: Node, word: str) -> list[str]:
    return [step_into(pointer, word, index) for index in range(len(node.get(word, ())))]


def _one_of(path: list[Any], options: list[Any]) -> str:
    return f"{field_name(path)} must be one of {codec.clean(codec.dumps(options), 500)}"


def _word(error: Any, node: Node, path: list[Any]) -> str:
    kind, facts = error.kind.name, error.kind.as_dict()
    if kind == "required":
        return f"{field_name([*path, facts['property']])} is required"
    if kind == "type":
        return f"{field_name(path)} must be {' or '.join(facts['types'])}, not {TYPE_NAMES[type(error.instance)]}"
    if kind == "pattern" and node["pattern"] == DECIMAL_PATTERN:
        return f"{field_name(path)} must be a plain number, like 9.50"
    if kind == "enum":
        return _one_of(path, facts["options"])
    return f"{field_name(path)}: {codec.clean(error.message, 300)}"
