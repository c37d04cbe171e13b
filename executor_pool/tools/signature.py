"""A function's signature and docstring as a JSON Schema, and the way back from JSON to its arguments."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from pydantic import AliasChoices, ConfigDict, Field, PydanticUserError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from planner_client.core import codec
from planner_client.core.errors import ConfigError
from planner_client.core.files import ID_PATTERN
from planner_client.judging.schemas import Schema, without_secret_values
from planner_client.judging.values import DECIMAL_PATTERN

from .context import Context
from .core_schemas import EMPTY_FACTORIES, CoreSchema
from .docstrings import read_docstring
from .reading import ArgumentReader
from .validation import InvalidArguments, Validator

__all__ = ["InvalidArguments", "Signature", "innermost", "publishable"]


class _ForModels(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        """Titles only repeat the names, and cost a model tokens."""
        return False

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        """pydantic's lets any text through, and "lots" would reach a key, a limit or an approver."""
        described = super().decimal_schema(schema)
        for choice in described.get("anyOf", ()):
            if choice.get("type") == "string":
                choice["pattern"] = DECIMAL_PATTERN
        return described

    def get_default_value(self, schema: Any) -> Any:
        factory = schema.get("default_factory")
        return factory() if factory in EMPTY_FACTORIES else super().get_default_value(schema)

    def model_schema(self, schema: Any) -> dict[str, Any]:
        return _closed(super().model_schema(schema))

    def dataclass_schema(self, schema: Any) -> dict[str, Any]:
        return _closed(super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: Any) -> dict[str, Any]:
        return _closed(super().typed_dict_schema(schema))


def _closed(described: dict[str, Any]) -> dict[str, Any]:
    """Refuses unknown fields unless the model allows them. pydantic would drop a misspelt filter without a word."""
    if "properties" in described:
        described.setdefault("additionalProperties", False)
    return described


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        inner, _ = innermost(function)
        self._context_name: str | None = None
        parameters: dict[str, tuple[Any, Any]] = {}
        for parameter in _open_parameters(function):
            name, hint = parameter.name, _hint(parameter, inner)
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise ConfigError(f"The parameter {parameter} must be a named one; for any other shape use schema=.")
            if name == "ctx" or Context in (hint, *get_args(hint)):
                self._context_name = name
            else:
                parameters[name] = hint, ... if parameter.default is parameter.empty else parameter.default
        self.names = list(parameters)
        hidden = inspect.signature(inner).parameters.keys() - parameters.keys()
        self.description, notes = read_docstring(_docstring(inner), parameters, hidden)
        # Numbered fields with aliases let an argument be called `json`, `schema` or `_id`.
        fields = {f"field_{i}": _field(name, *parameters[name], notes.get(name)) for i, name in enumerate(parameters)}
        try:
            model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
            schema = model.model_json_schema(schema_generator=_ForModels)
        except PydanticUserError as error:
            cause = error.message.partition(". ")[0]
            raise ConfigError(f"A parameter's type has no JSON form: {cause}. Pass clients in ctx.state.") from None
        del schema["title"]
        if len(schema["properties"]) < len(fields):
            self._check_aliases(model.model_fields)
        self.schema = publishable(schema)
        self.takes_files = ID_PATTERN in codec.dumps(schema)
        self._core = CoreSchema(dict(model.__pydantic_core_schema__))
        self._validate = Validator(self._core)
        self.interpreted = self._core.interpreted()
        """The arguments whose values only the tool's own code can tell."""
        self.has_factories = bool(self._core.made())

    def reader(self, schema: Schema) -> ArgumentReader:
        return ArgumentReader(self._core, self._validate, schema)

    def bind(self, ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
        keywords = dict(zip(self.names, vars(self._validate(arguments)).values(), strict=True))
        if self._context_name:
            keywords[self._context_name] = ctx
        return keywords

    @staticmethod
    def _check_aliases(fields: dict[str, FieldInfo]) -> None:
        names = [field.alias for field in fields.values()]
        for name in {name for name in names if names.count(name) > 1}:
            raise ConfigError(f"Two parameters are called {name!r}. Give one of them another alias.")


def innermost(function: Any) -> tuple[Any, list[partial[Any]]]:
    """The function behind any partials and decorators, and those partials, outermost first."""
    partials = []
    while isinstance(function := inspect.unwrap(function, stop=_is_partial_or_method), partial):
        partials.append(function)
        function = function.func
    return function, partials


def publishable(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema as strict JSON that gives no secret away."""
    return without_secret_values(_finite(codec.loads(codec.dumps(schema))))


def _finite(node: Any) -> Any:
    """Without the defaults and bounds that are infinite or NaN, which JSON cannot say."""
    if isinstance(node, list):
        return [_finite(item) for item in node if not _is_infinite(item)]
    if isinstance(node, dict):
        return {
            name: _finite(item)
            for name, item in node.items()
            if not (_is_infinite(item) or (name == "default" and not _is_part(item) and _finite(item) != item))
        }
    return node


def _is_part(node: Any) -> bool:
    """Tells the schema of a field that is called "default" from a default."""
    return isinstance(node, dict) and not node.keys().isdisjoint(("type", "anyOf", "$ref"))


def _is_infinite(value: Any) -> bool:
    return isinstance(value, float) and not math.isfinite(value)


def _is_partial_or_method(function: Any) -> bool:
    return isinstance(function, partial) or inspect.ismethod(function)


def _open_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those that no partial has bound. To `inspect`, a bound keyword is a mere default, which a call could replace."""
    _, partials = innermost(function)
    if partials:  # made anew, since `update_wrapper` makes a partial show what it has bound
        function = partials[-1].func
        for layer in reversed(partials):
            function = partial(function, *layer.args, **layer.keywords)
    try:
        parameters = inspect.signature(function).parameters
    except ValueError as error:
        raise ConfigError(f"Its signature cannot be read{': a partial binds too much' if partials else ''}.") from error
    bound = {name for layer in partials for name in layer.keywords}
    return [parameter for name, parameter in parameters.items() if name not in bound]


def _hint(parameter: inspect.Parameter, function: Any) -> Any:
    """A parameter's type.

    Each is resolved by itself, so those of the result and of bound parameters need not resolve.
    """
    if parameter.annotation is parameter.empty or parameter.name == "ctx":
        return Any
    code = inspect.unwrap(function if inspect.isroutine(function) or inspect.isclass(function) else function.__call__)
    names = getattr(code, "__globals__", None) or vars(inspect.getmodule(code) or object)
    try:
        holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
        return get_type_hints(holder, dict(names), include_extras=True)["hint"]
    except NameError as error:
        raise ConfigError(f"A type hint cannot be resolved: {error}. Import it at module level.") from None


def _docstring(function: Any) -> str:
    is_object = not (inspect.isroutine(function) or inspect.isclass(function))
    own = function.__call__ if is_object and inspect.ismethod(function.__call__) else None
    return "\n\n".join(inspect.cleandoc(text) for text in (inspect.getdoc(function), own and own.__doc__) if text)


def _field(name: str, hint: Any, default: Any, note: str | None) -> Any:
    words = [item for item in get_args(hint)[1:] if isinstance(item, str)] if get_origin(hint) is Annotated else []
    if isinstance(default, FieldInfo):
        hint, default = Annotated[hint, default], ...
    declared = FieldInfo.from_annotation(hint)
    if said := dict.fromkeys(filter(None, (declared.description, *words, note))):
        hint = Annotated[hint, Field(description=" ".join(said))]
    given = declared.validation_alias
    aliases = [alias for alias in (given.choices if isinstance(given, AliasChoices) else [given]) if type(alias) is str]
    # A call that was queued before the alias came still has the parameter's own name.
    naming = Field(alias=aliases[0], validation_alias=AliasChoices(*aliases, name)) if aliases else Field(alias=name)
    return Annotated[hint, naming] if default is ... else (Annotated[hint, naming], default)
