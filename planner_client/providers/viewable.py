"""What a model gets of a file: pictures or a PDF in a form that every provider takes, or text."""

import re
from dataclasses import dataclass, field

from ..core import codec
from ..core.content import is_text, is_utf8
from ..core.files import PDF as PDF
from ..core.files import File, Reference, is_picture
from ..files.conversion import NotConverted, convert
from ..files.converter import MOST_BYTES

MOST_SOURCE_BYTES = 40_000_000

_SIGNATURES = {
    "pdf": re.compile(rb"%PDF-"),
    "picture": re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|....ftyp(he|mif1|avi)", re.S),
    "document": re.compile(rb"PK\x03\x04|\xd0\xcf\x11\xe0|\{\\rtf"),
}


@dataclass(frozen=True)
class Attachment:
    """A picture or a PDF, as a model gets it. Each page of a TIFF is one, with the same `file_id`."""

    file_id: str
    name: str
    media_type: str
    data: bytes = field(repr=False)
    pages: int = field(default=1, repr=False)
    remark: str = field(default="", repr=False)
    """What the model is told of the conversion, after the file's id."""


@dataclass(frozen=True)
class FileView:
    """A file has one of these. With none it is UTF-8 text, and is read where it is stored."""

    attachments: tuple[Attachment, ...] = ()
    text: bytes | None = None
    """A document's text, or that of a file in another encoding, as UTF-8."""
    refusal: str | None = None
    """Completes "It is not shown, because ..."."""

    @property
    def size(self) -> int:
        return len(self.text or b"") + sum(len(file.data) for file in self.attachments)


def is_viewable(reference: Reference) -> bool:
    """Whether its type says that it is a picture or a PDF."""
    return reference["media_type"] == PDF or is_picture(reference["media_type"])


def job_for(reference: Reference, start: bytes) -> str | None:
    """The converter's job for a file that begins so, or None for UTF-8 text. Raises `NotConverted`."""
    kind = reference["media_type"]
    job = next((job for job, signature in _SIGNATURES.items() if signature.match(start)), None)
    if job is None and is_text(kind, start):
        is_plain = is_utf8(start, whole=len(start) == reference["size"])
        return None if is_plain or reference["size"] > MOST_SOURCE_BYTES else "text"
    if job is None and not is_viewable(reference):
        raise NotConverted(f"a model cannot read a file of the type {kind}")
    job = job or ("pdf" if kind == PDF else "picture")
    if reference["size"] > (most := MOST_BYTES if job == "pdf" else MOST_SOURCE_BYTES):
        raise NotConverted(f"it has over {most:,} bytes")
    return job


def converted(job: str, reference: Reference, data: bytes) -> FileView:
    """It blocks, and raises `NotConverted`."""
    facts, parts = convert(job, File(data, reference["name"]))
    if job in ("document", "text"):
        if len(parts[0]) > MOST_SOURCE_BYTES:
            raise NotConverted(f"its text has over {MOST_SOURCE_BYTES:,} bytes")
        return FileView(text=parts[0])
    file_id, name, pages = reference["file_id"], reference["name"], facts.get("pages", 1)
    made = zip(facts["types"], parts, facts["remarks"], strict=True)
    return FileView(
        tuple(Attachment(file_id, name, kind, part, pages, codec.clean(said, 9000)) for kind, part, said in made)
    )
