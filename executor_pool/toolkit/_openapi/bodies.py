"""An operation's body: the form in which a model gives it, and that in which the API gets it."""

from typing import Any

from planner_client.core import codec
from planner_client.core.content import is_text_type
from planner_client.core.files import File, fetched, given_type, is_reference, with_references

from ...tools.signals import ToolError
from .._http_files import Part
from .document import Odd
from .schemas import FILE, Node, Schemas
from .shapes import Encoding, RequestBody
from .styles import as_query, as_text, escape

_JSON, _FORM, _MULTIPART = "application/json", "application/x-www-form-urlencoded", "multipart/form-data"
_AS_A_FORM = Encoding.model_construct()


def is_json(media_type: str) -> bool:
    return (given_type(media_type) or "").endswith(("/json", "+json"))


def _rank(media_type: str) -> int:
    """Of the types that an operation takes, the one that is easiest for a model comes first."""
    kind = given_type(media_type)
    return [kind == _JSON, is_json(media_type), kind == _MULTIPART, kind == _FORM, True].index(True)


class Body:
    def __init__(self, body: RequestBody, schemas: Schemas) -> None:
        self._label = min(body.content, key=_rank)
        media, self._kind = body.content[self._label], given_type(self._label)
        self._encodings = media.encoding
        self.schema: Node = schemas.convert(media.described, has_files=self._kind != _FORM and not is_json(self._label))
        is_file = self.schema.get("properties") == FILE["properties"]
        if not (self._label.isascii() and self._label.isprintable()):
            raise Odd("Its body's media type must be one line of ASCII text.")
        if self._label in ("*/*", "application/*") and self.schema and not is_file:  # as generators write for JSON
            self._kind = self._label = _JSON
        if self._kind in (_FORM, _MULTIPART):
            self.schema = {**self.schema, "type": "object"}
        elif not is_json(self._label):
            is_text = is_text_type(self._kind) and not is_file
            self.schema = {"type": "string", "description": f"As {self._kind}."} if is_text else {**FILE}
        if words := " ".join(filter(None, (body.description, self.schema.get("description")))):
            self.schema["description"] = words

    def written(self, value: Any) -> dict[str, Any]:
        """The body, as `Sender.send` takes it."""
        if self._kind == _MULTIPART:
            return {"parts": [part for name, item in value.items() for part in self._parts(name, item)]}
        if is_json(self._label):
            content: bytes | File = codec.dumps(value).encode()
        elif self._kind == _FORM:
            content = as_query([pair for name, item in value.items() for pair in self._pairs(name, item)]).encode()
        else:
            content = value.encode() if isinstance(value, str) else _file(value)
        return {"content": content, "media_type": self._label if self._kind else None}

    def _pairs(self, name: str, value: Any) -> list[tuple[str, str]]:
        encoding = self._encodings.get(name, _AS_A_FORM)
        if value is None:
            return []
        if is_json(encoding.content_type or "") and not encoding.has_style:
            return [(escape(name), escape(codec.dumps(value)))]
        if isinstance(value, dict) and not encoding.has_style:  # OpenAPI's default for an object
            return [(escape(name), escape(as_text(value)))]
        return encoding.style_or("form").pairs(name, value)

    def _parts(self, name: str, value: Any) -> list[Part]:
        encoding = self._encodings.get(name, _AS_A_FORM)
        if value is None:
            return []
        if is_reference(value):
            return [Part(name, _file(value))]
        has_files = with_references(value, lambda _: None) != value
        if encoding.has_style and not has_files:
            return [Part(key, text) for key, text in encoding.style_or("form").pairs(name, value, str)]
        if isinstance(value, list) and (has_files or not is_json(encoding.content_type or "")):
            return [part for item in value for part in self._parts(name, item)]
        if has_files:
            raise ToolError(f"A file cannot be sent within the object {name!r}.", code="invalid_arguments")
        kind = given_type(encoding.content_type) or (_JSON if isinstance(value, dict) else None)
        return [Part(name, as_text(value), kind)]


def _file(reference: Any) -> File:
    if not (is_reference(reference) and (file := fetched.get({}).get(reference["file_id"]))):
        raise ToolError("This operation takes no such file. Give a file as its file_id.", code="invalid_arguments")
    return file
