"""Files under one root."""

import base64
import codecs
import heapq
import os
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Unpack

from pydantic import Field

from ..tools.context import Context
from ..tools.options import ToolOptions
from ..tools.registry import Registry
from ..tools.signals import ToolError
from ._common import MAX_BYTES, check_positive, register, require
from ._root import UNFINISHED, Root

_Page = Annotated[int, Field(ge=1)]


def list_files(registry: Registry, root: str | Path, *, max_entries: int = 500, **options: Unpack[ToolOptions]) -> None:
    """Adds a `read` tool that lists a folder under `root`."""
    check_positive(max_entries=max_entries)
    place = Root(root)

    def list_files(path: str = ".", pattern: str = "*", after: str = "") -> dict[str, Any]:
        """List a folder's files and folders, by name.

        Args:
            path: The folder, from the top one.
            pattern: Only names like this, such as *.pdf.
            after: To go on with a long list, the next_after that it gave.
        """
        with place.folder(path) as folder, os.scandir(folder) as found:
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
    place = Root(root)

    def read_file(
        path: str,
        offset: Annotated[int, Field(ge=0, lt=2**53)] = 0,
        encoding: Literal["utf-8", "cp1252", "utf-16-le", "base64"] = "utf-8",
    ) -> dict[str, Any]:
        """Read a file. A long one comes in parts.

        Args:
            path: The file, from the top folder.
            offset: To go on with a long file, the next_offset that it gave.
            encoding: base64 is for a file that is not text.
        """
        with place.open(path) as file:
            size = os.fstat(file.fileno()).st_size
            file.seek(offset)
            data = file.read(max(max_bytes, 4))  # at least one whole character
        end = offset + len(data)
        if encoding == "base64":
            content = base64.b64encode(data).decode()
        else:
            content, left_over = _decode(path, data, encoding, final=end >= size)
            content, end = content if offset else content.removeprefix("\ufeff"), end - left_over
        return {"content": content, "size": size, "next_offset": end if end < size else None}

    register(registry, read_file, options, {"effect": "read"})


def read_pdf(
    registry: Registry, root: str | Path, *, max_bytes: int = MAX_BYTES, **options: Unpack[ToolOptions]
) -> None:
    """Adds a `read` tool that gives the text of pages of a PDF under `root`."""
    require("pypdf", "pdf")
    check_positive(max_bytes=max_bytes)
    place = Root(root)

    def read_pdf(ctx: Context, path: str, first_page: _Page = 1, last_page: _Page | None = None) -> dict[str, Any]:
        """Read the text of a PDF's pages. If they do not all fit, go on from next_page.

        Args:
            path: The file, from the top folder.
            first_page: Pages count from 1.
            last_page: The last one to read. Without it, as many as fit.
        """
        import pypdf

        with place.open(path) as file:
            try:
                return _pages(ctx, pypdf.PdfReader(file).pages, first_page, last_page, max_bytes)
            except pypdf.errors.FileNotDecryptedError:
                raise ToolError(f"{path!r} needs a password.", code="file_error") from None
            except (pypdf.errors.PyPdfError, pypdf.errors.DependencyError) as error:
                raise ToolError(f"{path!r} cannot be read as a PDF: {error}", code="file_error") from None

    register(registry, read_pdf, options, {"effect": "read", "timeout": 60})


def write_file(registry: Registry, root: str | Path, **options: Unpack[ToolOptions]) -> None:
    """Adds an `idempotent` tool that writes a whole file under `root`, atomically."""
    place = Root(root)

    def write_file(
        path: str, content: str, encoding: Literal["utf-8", "base64"] = "utf-8", overwrite: bool = False
    ) -> dict[str, Any]:
        """Write a whole file, and make its folders if need be.

        Args:
            path: The file, from the top folder.
            encoding: base64 if the content is the base64 of a file that is not text.
            overwrite: Replace the file if it exists.
        """
        try:
            data = content.encode() if encoding == "utf-8" else base64.b64decode("".join(content.split()), None, True)
        except ValueError as error:
            raise ToolError(f"The content is not {encoding}: {error}.", code="invalid_arguments") from None
        place.write(path, data, overwrite=overwrite)
        return {"path": path, "size": len(data)}

    register(registry, write_file, options, {"effect": "idempotent"})


def _is_listed(name: str, pattern: str) -> bool:
    is_unicode = name.encode(errors="replace").decode() == name  # or no call could name it
    return is_unicode and not name.startswith(UNFINISHED) and fnmatchcase(name.lower(), pattern.lower())


def _describe(entry: os.DirEntry[str]) -> dict[str, Any]:
    if entry.is_symlink():  # not followed, since that would tell about what lies outside
        return {"name": entry.name, "type": "link"}
    described: dict[str, Any] = {"name": entry.name, "type": "folder" if entry.is_dir() else "file"}
    with suppress(FileNotFoundError):  # removed since it was listed
        if entry.is_file():
            facts = entry.stat()
            described.update(size=facts.st_size, modified=datetime.fromtimestamp(int(facts.st_mtime), UTC))
    return described


def _decode(path: str, data: bytes, encoding: str, *, final: bool) -> tuple[str, int]:
    """The text, and how many bytes at the end begin a character of the next part."""
    decoder = codecs.getincrementaldecoder(encoding)()
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := decoder.decode(data, final)):
            return text, len(decoder.getstate()[0])
    raise ToolError(f"{path!r} is not {encoding} text. Try another encoding.", code="not_text")


def _pages(ctx: Context, pages: Any, first: int, last: int | None, room: int) -> dict[str, Any]:
    count = len(pages)
    last = min(last or count, count)
    if first > last:
        raise ToolError(f"The range holds no page. The PDF has pages 1 to {count}.", code="invalid_arguments")
    read: list[dict[str, Any]] = []
    for number in range(first, last + 1):
        data = pages[number - 1].extract_text().encode(errors="replace")
        if read and (len(data) > room or ctx.should_stop):
            return {"pages": read, "page_count": count, "next_page": number}
        read.append({"page": number, "text": data[:room].decode(errors="ignore"), "truncated": len(data) > room})
        room -= len(data) + 50  # so that empty pages count too
    return {"pages": read, "page_count": count, "next_page": None}
