"""Files as values, and the references that stand for them in JSON."""

import hashlib
import io
import mimetypes
import os
import re
import stat
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any, Self, TypedDict, TypeGuard
from urllib.parse import quote

from pydantic_core import core_schema, to_json

from .errors import ConfigError

Source = bytes | bytearray | memoryview | os.PathLike[str] | IO[bytes] | Iterable[bytes]

MARK = "epf_"
"""Begins every file's id, so JSON without it holds no reference."""
ID_PATTERN = f"^{MARK}[0-9a-f]{{32}}$"
PIECE = 4 << 20
PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""The types that browsers and models all show, and that hold no markup."""
PDF = "application/pdf"
STOWED = "application/vnd.executor-pool.value+json"
"""The type of a file that stands in for a large JSON value."""
UNTYPED = "application/octet-stream"

_OFFICE, _OPEN_DOCUMENT = "application/vnd.openxmlformats-officedocument", "application/vnd.oasis.opendocument"
# Python knows these only where the system has a list of types, which slim images lack.
_TYPES = {
    ".avif": "image/avif",
    ".heic": "image/heic",
    ".heif": "image/heif",
    ".webp": "image/webp",
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".odp": f"{_OPEN_DOCUMENT}.presentation",
    ".ods": f"{_OPEN_DOCUMENT}.spreadsheet",
    ".odt": f"{_OPEN_DOCUMENT}.text",
    ".epub": "application/epub+zip",
    ".md": "text/markdown",
    ".rtf": "application/rtf",
}
_ENDINGS = {kind: ending for ending, kind in _TYPES.items()}
_ID = re.compile(ID_PATTERN)
_MEDIA_TYPE = re.compile(r"[a-z0-9][\w.+-]{0,126}/[a-z0-9][\w.+-]{0,126}", re.ASCII)


class Reference(TypedDict):
    file_id: str
    name: str
    media_type: str
    size: int


gathered: ContextVar[dict[str, "File"] | None] = ContextVar("gathered_files", default=None)
"""While a value is written as JSON: its new files, by the ids that stand for them until they are stored."""
fetched: ContextVar[Mapping[str, "File"]] = ContextVar("fetched_files")
"""While a tool's arguments are read: the files that they refer to."""


class File:
    """Bytes with a name. It may stand anywhere in a tool's arguments or output, and in a message.

    `data` is bytes, text, a `Path`, an open binary file or an iterable of bytes. What is on disk stays
    there, and may be closed or deleted as soon as this returns.
    """

    def __init__(self, data: Source | str, name: str | None = None, media_type: str | None = None) -> None:
        if name is None and not isinstance(data, os.PathLike):
            raise ConfigError("A File needs a name, as in File(data, 'report.csv'). For one on disk, pass a Path.")
        self.name = _plain_name(os.fspath(data if name is None else name))  # type: ignore[arg-type]
        self.media_type = _checked_type(media_type) if media_type else guess_type(self.name)
        self._source = _hold(data.encode() if isinstance(data, str) else data)
        self.size = self._source.seek(0, os.SEEK_END)
        self._lock, self._id, self._is_stored = threading.Lock(), "", False
        weakref.finalize(self, self._source.close)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}, {self.media_type}, {self.size:,} bytes>"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @property
    def data(self) -> bytes:
        """All of it, in memory."""
        return read_part(self, 0, self.size)

    def open(self) -> IO[bytes]:
        """A new reader, for a file that is too large for `data`."""
        return io.BufferedReader(_Reader(self))

    @classmethod
    def _validated(cls, value: Any) -> "File":
        file = fetched.get({}).get(value["file_id"]) if is_reference(value) else value
        if not isinstance(file, File):
            raise ValueError("it must be a file that this call may read")
        if not isinstance(file, cls) and not file.media_type.startswith("image/"):
            raise ValueError(f"it must be a picture, and {file.name!r} is {file.media_type}")
        return file

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        as_json = core_schema.plain_serializer_function_ser_schema(reference_for_json, when_used="json")
        checked = core_schema.is_instance_schema(File, serialization=as_json)
        return core_schema.no_info_before_validator_function(cls._validated, checked)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        what = "picture" if issubclass(cls, Image) else "file"
        about = f"The file_id of a {what} in an earlier result or message."
        file_id = {"type": "string", "pattern": ID_PATTERN, "description": about}
        return {"type": "object", "properties": {"file_id": file_id}, "required": ["file_id"]}


class Image(File):
    """A picture, which models get to see. `media_type` is such as "image/png"."""

    def __init__(self, data: Source, media_type: str | None = None, name: str | None = None) -> None:
        if isinstance(data, str):
            raise ConfigError("An Image takes bytes or a Path, not text. Decode base64 first.")
        name = name or (os.fspath(data) if isinstance(data, os.PathLike) else None)
        kind = media_type or guess_type(name or "")
        if not (isinstance(kind, str) and kind.strip().lower().startswith("image/")):
            raise ConfigError(f"An Image needs a picture's media type, such as 'image/png', not {kind!r}.")
        super().__init__(data, name or name_for("image", _checked_type(kind)), kind)


# What the pool's own packages need of a file. These are functions, so that they stay out of its public names.


def read_part(file: File, start: int, most: int) -> bytes:
    """At most `most` bytes from `start` on. Several threads may read one file at once."""
    wanted = max(0, min(most, file.size - start))
    with file._lock:
        file._source.seek(start)
        data = file._source.read(wanted)
    if len(data) < wanted:
        raise ConfigError(f"The file {file.name!r} was cut short while it was in use.")
    return data


def pieces_of(file: File) -> Iterator[bytes]:
    return (read_part(file, start, PIECE) for start in range(0, file.size, PIECE))


def identify(file: File) -> str:
    """Works out the file's id, which is a digest. So a call that another process sends again is the same call."""
    if not file._id:
        digest = hashlib.sha256(f"{file.name}\n{file.media_type}\n".encode())
        for piece in pieces_of(file):
            digest.update(piece)
        file._id = MARK + digest.hexdigest()[:32]
    return file._id


def known_id(file: File) -> str:
    """The id of a file that is stored or has been identified. For any other it is empty."""
    return file._id


def reference_to(file: File, file_id: str | None = None) -> Reference:
    return Reference(file_id=file_id or known_id(file), name=file.name, media_type=file.media_type, size=file.size)


def reference_for_json(file: File) -> Reference:
    """What stands for the file in JSON. A new one is added to `gathered`, under a stand-in id."""
    new = gathered.get()
    if new is None and file._is_stored:
        return reference_to(file)
    if new is None:
        raise TypeError("it holds a file, and those can stand only in arguments, outputs and messages")
    new[stand_in := f"{MARK}{id(file):032x}"] = file  # reading it for its real id would hold up the event loop
    return reference_to(file, stand_in)


def stored_file(reference: Reference, data: Source) -> File:
    """The file that a reference stands for, with the bytes that the store has for it."""
    file = object.__new__(Image if reference["media_type"].startswith("image/") else File)
    File.__init__(file, data, reference["name"], reference["media_type"])
    file._id, file._is_stored = reference["file_id"], True
    return file


class _Reader(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self._file, self._at = file, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._file.size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        data = read_part(self._file, self._at, len(buffer))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


def is_id(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and _ID.fullmatch(value) is not None


def is_reference(value: object) -> TypeGuard[Reference]:
    """Whether the value has the shape of a file's reference. Trust only its id: the ledger has the rest."""
    return isinstance(value, dict) and is_id(value.get("file_id")) and value.keys() <= Reference.__required_keys__


def is_stowed(value: object) -> TypeGuard[Reference]:
    return type(value) is dict and value.get("media_type") == STOWED and is_reference(value)


def id_of(reference: object) -> str:
    file_id = reference.get("file_id") if isinstance(reference, Mapping) else reference
    if not is_id(file_id):
        raise ConfigError(f"This takes a file's reference, like {{'file_id': '{MARK}...'}}, or that id alone.")
    return file_id


def references_in(value: Any) -> list[Reference]:
    """Those of a JSON value: in order, and each file's once."""
    found: dict[str, Reference] = {}
    if MARK.encode() in to_json(value):  # far quicker than walking a large value
        with_references(value, lambda reference: found.setdefault(reference["file_id"], reference))
    return list(found.values())


def ids_in(value: Any) -> list[str]:
    return [reference["file_id"] for reference in references_in(value)]


def with_references(value: Any, change: Callable[[Reference], Any]) -> Any:
    """A copy of a JSON value, with what `change` makes of each reference in its place."""
    if isinstance(value, list):
        return [with_references(item, change) for item in value]
    if not isinstance(value, dict):
        return value
    return change(value) if is_reference(value) else {k: with_references(v, change) for k, v in value.items()}


def guess_type(name: str) -> str:
    ending = Path(name).suffix.lower()
    kind, compression = mimetypes.guess_type(f"file{ending}")
    return _TYPES.get(ending) or (kind if kind and not compression else UNTYPED)


def is_picture(media_type: str) -> bool:
    """Whether the type is a picture's. An SVG is markup, and is read as text."""
    return media_type.startswith("image/") and not media_type.endswith("+xml")


def given_type(said: str | None) -> str | None:
    """A media type from outside without its parameters, or None if it is no such thing."""
    kind = (said or "").partition(";")[0].strip().lower()
    return kind if _MEDIA_TYPE.fullmatch(kind) else None


def name_for(stem: str, media_type: str) -> str:
    return stem + (_ENDINGS.get(media_type) or mimetypes.guess_extension(media_type) or "")


def download_headers(reference: Reference) -> dict[str, str]:
    """With these a browser shows a picture, saves anything else, and runs nothing."""
    is_shown = reference["media_type"] in PICTURES
    name = quote(reference["name"], safe="")
    return {
        "Content-Type": reference["media_type"] if is_shown else UNTYPED,
        "Content-Length": str(reference["size"]),
        "Content-Disposition": f"{'inline' if is_shown else 'attachment'}; filename*=UTF-8''{name}",
        "Content-Security-Policy": "default-src 'none'; sandbox",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "private, no-store",
    }


def _checked_type(said: object) -> str:
    if not (kind := isinstance(said, str) and given_type(said)):
        raise ConfigError(f"A media type is like 'image/png' or 'text/csv', not {said!r}.")
    return kind


def _plain_name(given: str) -> str:
    """Without folders and control characters, since tools will save files under their names."""
    name = "".join(char if char.isprintable() else " " for char in re.split(r"[/\\]", given)[-1][-255:]).strip()
    return name if name.strip(".") else "file"


def _hold(data: Any) -> IO[bytes]:
    if isinstance(data, bytes | bytearray | memoryview):
        return io.BytesIO(data)
    if isinstance(data, io.BytesIO):
        return io.BytesIO(data.getvalue())
    if isinstance(data, os.PathLike):
        return open(data, "rb")
    if isinstance(data, io.TextIOBase) or not (hasattr(data, "read") or isinstance(data, Iterable)):
        raise ConfigError(f"A file's data is bytes, a Path or a file opened with 'rb', not {type(data).__name__}.")
    inner = getattr(data, "file", data)  # of a named temporary file
    is_plain = isinstance(getattr(inner, "raw", inner), io.FileIO) and inner.readable()
    if is_plain and stat.S_ISREG(os.fstat(inner.fileno()).st_mode):
        inner.flush()
        return open(os.dup(inner.fileno()), "rb")
    if getattr(data, "seekable", bool)():
        data.seek(0)
    spool = tempfile.SpooledTemporaryFile(PIECE)  # noqa: SIM115
    for piece in iter(lambda: data.read(PIECE), b"") if hasattr(data, "read") else data:
        spool.write(piece)
    return spool
