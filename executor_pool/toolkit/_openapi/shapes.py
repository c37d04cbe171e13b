"""The parts of a description that a request is made from. Other fields are never read, so they may be wrong."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from .styles import Style, StyleName

Place = Literal["path", "query", "header", "cookie"]


class _Shape(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """In YAML, a field with nothing after its colon is null."""
        if not (given is None or isinstance(given, dict)):
            return given
        return {name: value for name, value in (given or {}).items() if value is not None}


class Encoding(_Shape):
    """How one value is written."""

    style: StyleName | None = None
    explode: bool | None = None
    allow_reserved: bool = Field(False, alias="allowReserved")
    content_type: str | None = Field(None, alias="contentType")

    @property
    def has_style(self) -> bool:
        return self.style is not None or self.explode is not None

    def style_or(self, default: StyleName) -> Style:
        name = self.style or default
        return Style(name, name == "form" if self.explode is None else self.explode, self.allow_reserved)


class Media(_Shape):
    described: Any = Field(None, alias="schema")
    encoding: dict[str, Encoding] = {}


class Parameter(Encoding):
    name: str = Field(min_length=1)
    place: Place = Field(alias="in")
    required: bool = False
    description: str = ""
    described: Any = Field(None, alias="schema")
    content: dict[str, Media] = {}


class RequestBody(_Shape):
    required: bool = False
    description: str = ""
    content: dict[str, Media] = {}


class Server(_Shape):
    url: str = "/"


class Operation(_Shape):
    summary: str = ""
    description: str = ""
    deprecated: bool = False
    parameters: list[Parameter] = []
    body: RequestBody = Field(default_factory=RequestBody, alias="requestBody")
    security: list[dict[str, Any]] = []
    servers: list[Server] = []


class SecurityScheme(_Shape):
    kind: str = Field("", alias="type")
    scheme: str = ""
    name: str = ""
    place: str = Field("", alias="in")
