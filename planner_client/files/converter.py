"""The program that reads pictures and documents, in a process of its own so that time and memory can be bounded.

It imports nothing of this package, to start quickly. `conversion.py` runs it. A request is a line of JSON,
{job, options, seconds, size}, and that many bytes. A reply is a line of JSON, {facts, sizes} or {refused}, and parts
of those sizes.
"""

import faulthandler
import io
import json
import logging
import os
import posixpath
import re
import signal
import sys
import tempfile
import time
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import IO, TYPE_CHECKING, Any
from xml.etree import ElementTree

if TYPE_CHECKING:
    import pypdf
    from PIL.Image import Image

MOST_BYTES = 12_000_000
"""Of one request to a model, which base64 then makes 16 MB."""
MOST_PAGES = 100
"""Of one request to a model. A picture counts as a page."""
MOST_ATTACHED = 20
"""To one request to a model."""

_LONGEST_SIDE, _MOST_PICTURE_BYTES, _MOST_PIXELS = 2000, 3_700_000, 60_000_000
_PICTURE_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF")
_TAKEN_AS_THEY_ARE = ("PNG", "JPEG", "WEBP")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_ORIENTATION = 0x0112
_MOST_FORM_CHARS, _MOST_LISTED = 4000, 50
_HIDES = re.compile(rb"hidden=.(?:1|true)")
_BARE_FORMULA = re.compile(rb"(?:</(?:\w+:)?f>|<(?:\w+:)?f [^<>]*/>)(?!\s*<(?:\w+:)?v>[^<])")
"""A formula that no value follows. A sheet without one need not be parsed."""
_HIDDEN, _PASSWORD = 1 << 1, 1 << 13  # flags of a PDF's annotation, and of a field
_MOST_WAIT = 45
_NO_TEXT = "This page has no text, only a picture such as a scan. To see it, read the PDF as a file."

Made = tuple[dict[str, Any], list[bytes]]


class Refusal(Exception):
    """The message completes "It is not shown, because ..."."""


def picture(file: IO[bytes]) -> Made:
    """A picture as providers take it: upright, in 8 bits, and small enough. A TIFF gives one for each page."""
    from PIL import AvifImagePlugin, Image

    AvifImagePlugin.DEFAULT_MAX_THREADS = 2  # not one for each core, since their stacks count as memory
    Image.MAX_IMAGE_PIXELS = None  # checked below, once a JPEG has been told to decode at a smaller size
    start, size, formats = file.read(32), file.seek(0, io.SEEK_END), list(_PICTURE_FORMATS)
    if start[4:8] == b"ftyp" and start[8:12] in _HEIC_BRANDS and b"avif" not in start:
        import pillow_heif

        pillow_heif.register_heif_opener()
        formats = ["HEIF"]
    file.seek(0)
    source = Image.open(file, formats=formats)
    is_animated = source.format in ("GIF", "PNG", "WEBP", "AVIF") and getattr(source, "is_animated", False)
    fits = max(source.size) <= _LONGEST_SIDE and size <= _MOST_PICTURE_BYTES and source.format in _TAKEN_AS_THEY_ARE
    if fits and not (is_animated or source.has_transparency_data) and source.mode in ("1", "L", "P", "RGB"):
        source.load()  # a provider would refuse one that is cut short
        if source.getexif().get(_ORIENTATION, 1) == 1:
            file.seek(0)
            return {"types": [f"image/{source.format}".lower()], "remarks": [""]}, [file.read()]
    count = getattr(source, "n_frames", 1) if source.format == "TIFF" else 1
    types, remarks, parts = list[str](), list[str](), list[bytes]()
    for page in range(min(count, MOST_ATTACHED)):
        if page:
            source.seek(page)
        remark = f", page {page + 1} of {count}" * (count > 1) + ", the first frame of an animation" * is_animated
        if max(source.size) > _LONGEST_SIDE:
            remark += f", scaled from {source.width}x{source.height} pixels"
        kind, data = _encoded(_as_seen(source), is_photo=source.format in ("JPEG", "MPO", "HEIF", "AVIF"))
        if sum(map(len, parts)) + len(data) > MOST_BYTES:
            break
        types, remarks, parts = [*types, kind], [*remarks, remark], [*parts, data]
    if len(parts) < count:
        remarks[-1] += ". The later pages are not shown, because a request has no room for them"
    return {"types": types, "remarks": remarks}, parts


def _as_seen(source: "Image") -> "Image":
    from PIL import Image, ImageOps

    scale = min(1, _LONGEST_SIDE / max(source.size))
    source.draft(None, (max(1, round(source.width * scale)), max(1, round(source.height * scale))))
    if source.width * source.height > _MOST_PIXELS:
        raise Refusal(f"it has over {_MOST_PIXELS:,} pixels")
    seen = ImageOps.exif_transpose(source)
    if seen.mode.startswith(("I", "F")):  # Pillow would make white of every grey above 255
        greys = seen.convert("F")
        brightest: Any = 65535 if seen.mode.startswith("I;16") else greys.getextrema()[1] or 1
        seen = greys.point(lambda grey: grey * (255 / brightest))
    is_grey = seen.mode in ("1", "L", "F")
    seen = seen.convert("RGBA" if seen.has_transparency_data else "L" if is_grey else "RGB")
    across, down = map(float, source.info.get("dpi") or (1, 1))
    if source.format == "TIFF" and down and 1.5 < across / down < 2.5:  # a fax, whose pixels are tall
        seen = seen.resize((seen.width, round(seen.height * across / down)))
    seen.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    if seen.mode == "RGBA":
        seen = Image.alpha_composite(Image.new("RGBA", seen.size, "white"), seen).convert("RGB")
    seen.info.clear()
    return seen


def _encoded(seen: "Image", *, is_photo: bool) -> tuple[str, bytes]:
    for format, quality in (("PNG", 0), ("JPEG", 85), ("JPEG", 40))[is_photo:]:
        seen.save(made := io.BytesIO(), format, quality=quality, compress_level=3)
        if made.tell() <= _MOST_PICTURE_BYTES:
            break
    return f"image/{format.lower()}", made.getvalue()


def pdf(file: IO[bytes]) -> Made:
    """A PDF as providers take it. The remark has what was typed into it, which their text of a page leaves out."""
    import pypdf

    reader = _open_pdf(file)
    if not 0 < (pages := len(reader.pages)) <= MOST_PAGES:
        raise Refusal(f"it has {pages} pages, and a model takes 1 to {MOST_PAGES}")
    typed = "; ".join(dict.fromkeys(entry for page in reader.pages for entry in _entries(page)))
    typed = typed if len(typed) <= _MOST_FORM_CHARS else f"{typed[:_MOST_FORM_CHARS]}… and more"
    if reader.is_encrypted:  # it has only an owner's password, and opens for anyone
        pypdf.PdfWriter(clone_from=reader).write(file := io.BytesIO())
    if file.seek(0, io.SEEK_END) > MOST_BYTES:
        raise Refusal(f"it has over {MOST_BYTES:,} bytes")
    file.seek(0)
    remark = f", filled in with {json.dumps(typed, ensure_ascii=False)}" if typed else ""
    return {"types": ["application/pdf"], "remarks": [remark], "pages": pages}, [file.read()]


def pdf_text(file: IO[bytes], first: int, last: int | None, room: int, seconds: float) -> Made:
    """The text of as many pages as fit in `room` bytes and about `seconds`."""
    pages, read, until = _open_pdf(file).pages, list[dict[str, Any]](), time.process_time() + seconds
    for number in range(first, min(last or len(pages), len(pages)) + 1):
        said, note = _read_page(pages[number - 1])
        data = said.encode(errors="replace")
        if read and (len(data) > room or time.process_time() > until):
            return {"pages": read, "page_count": len(pages), "next_page": number}, []
        read.append({"page": number, "text": data[:room].decode(errors="ignore"), "truncated": len(data) > room})
        read[-1] |= {"note": note} if note else {}
        room -= len(data) + len(note) + 50  # so that empty pages count too
    return {"pages": read, "page_count": len(pages), "next_page": None}, []


def _read_page(page: "pypdf.PageObject") -> tuple[str, str]:
    """Its text, and a note if a person would see more than that."""
    try:
        printed = page.extract_text()
        is_scan = not printed.strip() and (content := page.get_contents()) is not None and content.get_data().strip()
    except MemoryError:
        raise
    except Exception:
        return "", "This page is damaged, and its text cannot be read."
    return "\n".join(filter(None, [printed, *dict.fromkeys(_entries(page))])), _NO_TEXT if is_scan else ""


def _open_pdf(file: IO[bytes]) -> "pypdf.PdfReader":
    import pypdf

    reader = pypdf.PdfReader(file)
    if reader.is_encrypted and not reader.decrypt(""):
        raise Refusal("it needs a password")
    return reader


def _entries(page: Any) -> Iterator[str]:
    """The values of a page's form fields, and the text boxes that were put on it."""
    for annotation in page.annotations or ():
        with suppress(AttributeError, KeyError, TypeError):  # one that is malformed costs only itself
            box = annotation.get_object()
            if _inherited(box, "/F", 0) & _HIDDEN or _inherited(box, "/Ff", 0) & _PASSWORD:
                continue
            if box["/Subtype"] == "/FreeText":
                yield str(box["/Contents"])
            elif box["/Subtype"] == "/Widget" and (value := _value(box)):
                yield f"{_inherited(box, '/TU', '') or _inherited(box, '/T', '')}: {value}"


def _value(field: Any) -> str:
    value, kind = _inherited(field, "/V", ""), _inherited(field, "/FT", "")
    if kind == "/Sig":
        return "signed" if value else ""
    if kind == "/Btn":
        return str(value).removeprefix("/")
    options = [option.get_object() for option in _inherited(field, "/Opt", ())]
    shown = {str(option[0]): str(option[-1]) for option in options if isinstance(option, list) and option}
    return ", ".join(shown.get(str(each), str(each)) for each in (value if isinstance(value, list) else [value]))


def _inherited(field: Any, key: str, default: Any) -> Any:
    for _ in range(20):  # parents may form a circle
        if key in field:
            return field[key] or default
        field = field["/Parent"] if "/Parent" in field else {}  # noqa: SIM401 - pypdf's get() follows no reference
    return default


def document(file: IO[bytes]) -> Made:
    """A Word, Excel, PowerPoint, OpenDocument, RTF or EPUB file as Markdown."""
    import anydoc

    try:
        text = anydoc.to_markdown_bytes(data := file.read())
    except anydoc.EncryptedError:
        raise Refusal("it needs a password") from None
    except anydoc.ResourceLimitError:
        raise Refusal("it is too large once it is unpacked") from None
    except anydoc.UnsupportedError:
        raise Refusal("it is no document of a kind that a model can read") from None
    notes = _workbook_notes(file) if anydoc.format_from_bytes(data) == "xlsx" else ()
    return {}, ["\n\n".join([text.strip(), *_beside_the_body(file), *notes]).encode()]


def _beside_the_body(file: IO[bytes]) -> Iterator[str]:
    """What a reader of the document sees, and its Markdown lacks."""
    with suppress(zipfile.BadZipFile, ElementTree.ParseError), zipfile.ZipFile(file) as package:
        if pictures := sum(bool(re.search("(media|Pictures)/.", name)) for name in package.namelist()):
            yield f"[Pictures in the document, which are not shown: {pictures}]"
        for name in package.namelist():
            if margin := re.fullmatch(r"word/(header|footer)\d*\.xml", name):
                paragraphs = ElementTree.fromstring(package.read(name)).iterfind(".//{*}p")
                lines = map(_text_in, paragraphs)
                if said := " / ".join(filter(None, lines)):
                    yield f"[Page {margin[1]}: {said}]"
            elif re.fullmatch(r"word/comments\.xml|xl/comments(/comment)?\d*\.xml", name):
                for comment in ElementTree.fromstring(package.read(name)).iterfind(".//{*}comment"):
                    cell = f" on {comment.get('ref')}" if comment.get("ref") else ""
                    yield f"[Comment{cell}: {_text_in(comment)}]"
            elif name == "word/document.xml" and b"vanish" in (xml := package.read(name)):
                runs = ElementTree.fromstring(xml).iterfind(".//{*}r/{*}rPr/{*}vanish/../..")
                if hidden := " / ".join(filter(None, map(_text_in, filter(_is_hidden, runs)))):
                    yield f"[Of the text above, a reader does not see this, since it is hidden: {hidden}]"


def _text_in(element: ElementTree.Element) -> str:
    return "".join(piece.text or "" for piece in element.iterfind(".//{*}t"))


def _is_hidden(run: ElementTree.Element) -> bool:
    return any(not {"0", "false", "off"} & set(mark.attrib.values()) for mark in run.iterfind("{*}rPr/{*}vanish"))


def _workbook_notes(file: IO[bytes]) -> list[str]:
    """Says what the Markdown of an Excel file leaves out."""
    try:
        with zipfile.ZipFile(file) as workbook:
            found = {
                "These are hidden in the workbook, and so are not shown": _listed(_hidden(workbook)),
                "These cells look blank, but have a formula that was saved without its value": _listed(
                    _unsaved(workbook)
                ),
            }
    except (
        zipfile.BadZipFile,
        ElementTree.ParseError,
        KeyError,
        ValueError,
    ):  # such as the binary forms, .xls and .xlsb
        return ["[If the workbook has hidden rows, columns or sheets, they are not shown]"]
    return [f"[{heading}: {listed}]" for heading, listed in found.items() if listed]


def _listed(items: Iterator[str]) -> str:
    first = list(islice(items, _MOST_LISTED + 1))
    return "; ".join(first[:_MOST_LISTED]) + "; and more" * (len(first) > _MOST_LISTED)


def _sheets(workbook: zipfile.ZipFile) -> Iterator[tuple[str, bytes | None]]:
    """Each sheet's name and XML. A hidden sheet has None for its XML."""
    links = ElementTree.fromstring(workbook.read("xl/_rels/workbook.xml.rels"))
    parts = {link.get("Id"): posixpath.join("/xl", link.attrib["Target"])[1:] for link in links}
    for sheet in ElementTree.fromstring(workbook.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        link = next((value for name, value in sheet.items() if name.endswith("}id")), None)
        yield sheet.attrib["name"], workbook.read(parts[link]) if sheet.get("state", "visible") == "visible" else None


def _rows_and_columns(sheet: bytes) -> Iterator[ElementTree.Element]:
    """One at a time, so that a large sheet is never held as a tree."""
    for _, element in ElementTree.iterparse(io.BytesIO(sheet)):
        if element.tag.endswith(("}row", "}col")):
            yield element
            element.clear()


def _hidden(workbook: zipfile.ZipFile) -> Iterator[str]:
    """The hidden sheets, and how many rows and columns the others hide. A filter hides rows too."""
    for name, xml in _sheets(workbook):
        if xml is None:
            yield f"the sheet {name}"
        elif _HIDES.search(xml):
            counts = {"row": 0, "column": 0}
            for line in (each for each in _rows_and_columns(xml) if each.get("hidden") in ("1", "true")):
                if line.tag.endswith("}col"):
                    counts["column"] += int(line.attrib["max"]) - int(line.attrib["min"]) + 1
                elif any(map(len, line)):  # some cell has a value or a formula
                    counts["row"] += 1
            yield from (f"{count:,} {kind}{'s' * (count > 1)} of {name}" for kind, count in counts.items() if count)


def _unsaved(workbook: zipfile.ZipFile) -> Iterator[str]:
    """The formulas that have no value, as in a workbook that a script wrote and Excel never opened."""
    for name, xml in _sheets(workbook):
        for row in _rows_and_columns(xml) if xml and _BARE_FORMULA.search(xml) else ():
            for cell in row.iterfind("{*}c[{*}f]"):
                value = cell.findtext("{*}v")
                if value is None or not (value or cell.get("t") == "str"):  # a text may really be empty
                    yield f"{name}!{cell.get('r')} ={(cell.findtext('{*}f') or '…')[:200]}"


def text(file: IO[bytes]) -> Made:
    """Text in another encoding as UTF-8."""
    from w3lib.encoding import html_to_unicode

    return {}, [html_to_unicode(None, file.read())[1].encode()]


_JOBS: dict[str, Callable[..., Made]] = {job.__name__: job for job in (picture, pdf, pdf_text, document, text)}


def _answer(request: dict[str, Any], file: IO[bytes]) -> tuple[dict[str, Any], list[bytes]]:
    try:
        facts, parts = _JOBS[request["job"]](file, **request["options"])
    except Refusal as refusal:
        return {"refused": str(refusal)}, []
    except ImportError as error:
        extra = "heic" if error.name == "pillow_heif" else "files"
        return {"refused": f"reading it takes {error.name}, which the extra `{extra}` installs"}, []
    except MemoryError:
        os.abort()  # as the libraries that are not written in Python do
    except Exception:  # they all raise errors of any kind on a damaged file
        return {"refused": "it is damaged, or not in a format that can be read"}, []
    return {"facts": facts, "sizes": [len(part) for part in parts]}, parts


def _end_after(seconds: float) -> None:
    """Ends the process once it has worked for so long, even inside a library's own code. 0 lifts that."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)
    faulthandler.cancel_dump_traceback_later()
    if seconds:  # where there is no such timer, and on a machine that is too busy
        faulthandler.dump_traceback_later(_MOST_WAIT, exit=True)


def _serve(most_memory: int) -> None:
    """Until its input ends. A request that takes too long ends the process."""
    requests, replies, sys.stdout = sys.stdin.buffer, sys.stdout.buffer, sys.stderr
    logging.disable()
    warnings.simplefilter("ignore")
    if sys.platform != "win32":
        import resource

        for limit, most in ((resource.RLIMIT_DATA, most_memory), (resource.RLIMIT_CORE, 0)):
            with suppress(ValueError, OSError):  # it is lower already, or the system has no such limit
                resource.setrlimit(limit, (most, most))
    for request in map(json.loads, requests):
        with tempfile.SpooledTemporaryFile(64 << 20) as file:
            while piece := requests.read(min(request["size"] - file.tell(), 1 << 20)):
                file.write(piece)
            file.seek(0)
            _end_after(request["seconds"])
            reply, parts = _answer(request, file)
            _end_after(0)
        replies.writelines([json.dumps(reply).encode(), b"\n", *parts])
        replies.flush()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
