"""Files under one root."""

import base64
import codecs
import heapq
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Literal, Unpack

from pydantic import Field

from planner_client.core.content import TELLING_BYTES, is_text
from planner_client.core.files import File, guess_type, is_id
from planner_client.files.conversion import MOST_SECONDS, ConversionCutShort, NotConverted, convert

from ..tools.context import Context
from ..tools.options import ToolOptions
from ..tools.registry import Registry
from ..tools.signals import RetryLater, ToolError
from ._common import MAX_BYTES, check_positive, register
from ._root import Folders

_Page = Annotated[int, Field(ge=1)]

_PDF_SECONDS = MOST_SECONDS / 3  # after which no further page is begun
_PDF_READERS = threading.Semaphore(4)  # each is a process that may take a gigabyte
_NOT_FOR_FILES = ("idna", "punycode", "raw-unicode-escape", "unicode-escape")
_SHIFTING = ("iso2022", "hz")
_ENCODINGS = "Name any text encoding, such as utf-8, utf-16, cp1252 or shift_jis, or set as_file for any other file."


def list_files(registry: Registry, root: str | Path, *, max_entries: int = 500, **options: Unpack[ToolOptions]) -> None:
    """Adds a `read` tool that lists a folder under `root`."""
    check_positive(max_entries=max_entries)
    folders = Folders(root, options)

    def list_files(ctx: Context, path: str = ".", pattern: str = "*", after: str = "") -> dict[str, Any]:
        """List a folder's files and folders, by name.

        Args:
            path: The folder, from the top one.
            pattern: Only names like this, such as *.pdf.
            after: To go on with a long list, the next_after that it gave.
        """
        with folders.of(ctx).entries(path) as found:
            wanted = (entry for entry in found if entry.name > after and _is_listed(entry.name, pattern))
            first = heapq.nsmallest(max_entries + 1, wanted, key=lambda entry: entry.name)
            entries = [_describe(entry) for entry in first[:max_entries]]
        return {"entries": entries, "next_after": entries[-1]["name"] if len(first) > max_entries else None}

    register(registry, list_files, options, {"effect": "read"})


def read_file(
    registry: Registry, root: str | Path, *, max_bytes: int = MAX_BYTES, **options: Unpack[ToolOptions]
) -> None:
    """Adds a `read` tool that reads a file under `root`, `max_bytes` at a time."""
    check_positive(max_bytes=max_bytes)
    folders = Folders(root, options)

    def read_file(
        ctx: Context,
        path: str,
        offset: Annotated[int, Field(ge=0, lt=2**53)] = 0,
        encoding: Annotated[str, Field(max_length=40)] = "utf-8",
        as_file: bool = False,
    ) -> dict[str, Any]:
        """Read a file. A long text comes in parts, and a picture, a PDF, a Word file or the like comes as a file.

        Args:
            path: The file, from the top folder.
            offset: To go on with a long file, the next_offset that it gave.
            encoding: Any text encoding, such as utf-16, cp1252 or shift_jis; or base64.
            as_file: Give the whole file, to pass to another tool.
        """
        with folders.of(ctx).open(path) as file:
            size = os.fstat(file.fileno()).st_size
            start = os.pread(file.fileno(), TELLING_BYTES, 0)
            if as_file or (encoding == "utf-8" and not offset and not is_text(guess_type(path), start)):
                return {"file": File(file, path), "size": size, "next_offset": None}
            decoder = None if encoding == "base64" else _decoder(encoding, file, min(offset, size))
            file.seek(offset)
            data = file.read(max(max_bytes, 4))  # at least one whole character
        end = offset + len(data)
        if decoder is None:
            content = base64.b64encode(data).decode()
        elif (text := _decode(decoder, data, final=end >= size)) is None:
            raise ToolError(f"{path!r} is not {encoding} text. {_ENCODINGS}", code="not_text")
        else:  # what the decoder still holds begins a character of the next part
            content, end = text if offset else text.removeprefix("\ufeff"), end - len(decoder.getstate()[0])
        return {"content": content, "size": size, "next_offset": end if end < size else None}

    register(registry, read_file, options, {"effect": "read"})


def read_pdf(
    registry: Registry, root: str | Path, *, max_bytes: int = MAX_BYTES, **options: Unpack[ToolOptions]
) -> None:
    """Adds a `read` tool that gives the text of pages of a PDF under `root`."""
    check_positive(max_bytes=max_bytes)
    folders = Folders(root, options)

    def read_pdf(
        ctx: Context, path: str | File, first_page: _Page = 1, last_page: _Page | None = None
    ) -> dict[str, Any]:
        """Read the text and form fields of a PDF's pages. If they do not all fit, go on from next_page.

        Args:
            path: The file, from the top folder; or a file from an earlier result.
            first_page: Pages count from 1.
            last_page: The last one to read. Without it, as many as fit.
        """
        if isinstance(file := path, str):
            with folders.of(ctx).open(file) as opened:
                file = File(opened, file)
        try:
            with _turn_to_read(ctx):
                read, _ = convert(
                    "pdf_text", file, first=first_page, last=last_page, room=max_bytes, seconds=_PDF_SECONDS
                )
        except ConversionCutShort as why:
            raise RetryLater(f"{file.name!r} was not read, because {why}.", alone=True) from None
        except NotConverted as why:
            raise ToolError(f"{file.name!r} cannot be read as a PDF, because {why}.", code="file_error") from None
        if not read["pages"]:
            said = f"The range holds no page. The PDF has pages 1 to {read['page_count']}."
            raise ToolError(said, code="invalid_arguments")
        return read

    register(registry, read_pdf, options, {"effect": "read", "timeout": 60})


@contextmanager
def _turn_to_read(ctx: Context) -> Iterator[None]:
    while not _PDF_READERS.acquire(timeout=0.1):
        if ctx.should_stop:
            raise ConversionCutShort("the worker was busy with other PDFs")
    try:
        yield
    finally:
        _PDF_READERS.release()


def write_file(registry: Registry, root: str | Path, **options: Unpack[ToolOptions]) -> None:
    """Adds an `idempotent` tool that writes a whole file under `root`, atomically."""
    folders = Folders(root, options)

    def write_file(
        ctx: Context,
        path: str,
        content: str | File,
        encoding: Literal["utf-8", "base64"] = "utf-8",
        overwrite: bool = False,
    ) -> dict[str, Any]:
        """Write a whole file, and make its folders if need be.

        Args:
            path: The file, from the top folder.
            content: Text, or a file from an earlier result.
            encoding: base64 if the content is the base64 of a file that is not text.
            overwrite: Replace the file if it exists.
        """
        source = content if isinstance(content, File) else _bytes_of(content, encoding)
        folders.of(ctx).write(path, source, overwrite=overwrite)
        return {"path": path, "size": source.size if isinstance(source, File) else len(source)}

    register(registry, write_file, options, {"effect": "idempotent", "untrusted": False})


def _bytes_of(content: str, encoding: str) -> bytes:
    if is_id(content):
        raise ToolError(f'To write that file, give the content {{"file_id": "{content}"}}.', code="invalid_arguments")
    try:
        return content.encode() if encoding == "utf-8" else base64.b64decode("".join(content.split()), None, True)
    except ValueError as error:
        raise ToolError(f"The content is not {encoding}: {error}.", code="invalid_arguments") from None


def _is_listed(name: str, pattern: str) -> bool:
    is_unicode = name.encode(errors="replace").decode() == name  # or no call could name it
    return is_unicode and fnmatchcase(name.lower(), pattern.lower())


def _describe(entry: os.DirEntry[str]) -> dict[str, Any]:
    if entry.is_symlink():  # not followed, since that would tell about what lies outside
        return {"name": entry.name, "type": "link"}
    described: dict[str, Any] = {"name": entry.name, "type": "folder" if entry.is_dir() else "file"}
    with suppress(FileNotFoundError):  # removed since it was listed
        if entry.is_file():
            facts = entry.stat()
            described.update(size=facts.st_size, modified=datetime.fromtimestamp(int(facts.st_mtime), UTC))
    return described


def _decoder(encoding: str, file: BinaryIO, offset: int) -> codecs.IncrementalDecoder:
    """One that knows what the file said before `offset`: its byte order, or the alphabet that it shifted to."""
    try:
        "".encode(encoding)  # refuses codecs that are not for text, such as zlib
        if (name := codecs.lookup(encoding).name) in _NOT_FOR_FILES:
            raise LookupError
    except (LookupError, ValueError):
        raise ToolError(f"There is no encoding {encoding!r}. {_ENCODINGS}", code="invalid_arguments") from None
    decoder = codecs.getincrementaldecoder(name)()
    lead = offset if name.startswith(_SHIFTING) else min(offset, 4)
    while data := file.read(min(lead - file.tell(), MAX_BYTES)):
        _decode(decoder, data, final=False)
    decoder.setstate((b"", decoder.getstate()[1]))
    return decoder


def _decode(decoder: codecs.IncrementalDecoder, data: bytes, *, final: bool) -> str | None:
    with suppress(UnicodeError):
        text = decoder.decode(data, final)
        if "\0" not in text and (text or final or len(decoder.getstate()[0]) < len(data)):  # or it would never move on
            return text
    return None
