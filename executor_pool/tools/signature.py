"""A function's signature and docstring as a JSON Schema, and the way back from JSON to its arguments."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, get_args

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from planner_client.protocol.errors import ConfigError
from planner_client.protocol.schemas import DECIMAL_PATTERN, field_name

from .context import Context


class InvalidArguments(ValueError):
    """The tool's own model refused arguments that its schema let through."""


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


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            parameters = inspect.signature(function, eval_str=True).parameters.values()
        except NameError as error:
            raise ConfigError(f"A type hint cannot be resolved: {error}. Import it at module level.") from None
        documented = docstring_parser.parse(
            inspect.getdoc(function.func if isinstance(function, partial) else function) or ""
        )
        notes = {note.arg_name: note.description for note in documented.params}
        self.description = "\n\n".join(filter(None, (documented.short_description, documented.long_description)))
        if documented.long_description and not documented.blank_after_short_description:
            self.description = f"{documented.short_description} {documented.long_description}"
        self._context_name: str | None = None
        self._names: list[str] = []
        fields: dict[str, Any] = {}
        for parameter in parameters:
            name, hint = parameter.name, Any if parameter.annotation is parameter.empty else parameter.annotation
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise ConfigError(f"The parameter {parameter} must be a named one; for any other shape use schema=.")
            if name == "ctx" or Context in (hint, *get_args(hint)):
                self._context_name = name
                continue
            if notes.get(name):
                hint = Annotated[hint, Field(description=notes[name])]
            default = ... if parameter.default is parameter.empty else parameter.default
            if isinstance(default, FieldInfo):
                hint, default = Annotated[hint, default], ...
            # Numbered fields with aliases let an argument be called `json`, `schema` or `_id`.
            aliased = Annotated[hint, Field(alias=name)]  # type: ignore[valid-type]
            fields[f"field_{len(fields)}"] = aliased if default is ... else (aliased, default)
            self._names.append(name)
        try:
            model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
            self.schema = model.model_json_schema(schema_generator=_ForModels)
        except PydanticUserError as error:
            cause = error.message.partition(". ")[0]
            raise ConfigError(f"A parameter's type has no JSON form: {cause}. Pass clients in ctx.state.") from None
        del self.schema["title"]
        self._validator = model.__pydantic_validator__

    def bind(self, ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            values = vars(self._validator.validate_python(arguments, strict=False)).values()
        except ValidationError as error:
            faults = error.errors(include_input=False)[:5]
            raise InvalidArguments("; ".join(f"{field_name(list(f['loc']))}: {f['msg']}" for f in faults)) from None
        keywords = dict(zip(self._names, values, strict=True))
        if self._context_name:
            keywords[self._context_name] = ctx
        return keywords
