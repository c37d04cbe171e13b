"""Pictures and PDFs, made to fit what every provider takes. A request with one that does not would fail for good."""

import io
from dataclasses import dataclass, field

from ..core.files import PICTURES, Reference

PDF = "application/pdf"
MOST_BYTES = 12_000_000
"""Of one request, which base64 then makes 16 MB."""
MOST_PAGES = 100
"""Of one request. A picture counts as a page."""

_LONGEST_SIDE, _MOST_PICTURE_BYTES = 2000, 3_700_000
_MOST_SOURCE_BYTES, _MOST_PIXELS = 40_000_000, 60_000_000
_READ = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")


@dataclass(frozen=True)
class Attachment:
    """A picture or a PDF, as a model gets it."""

    file_id: str
    name: str
    media_type: str
    data: bytes = field(repr=False)
    _pages: int = field(default=1, repr=False)
    _remark: str = field(default="", repr=False)


class NotViewable(Exception):
    """The message completes "It is not shown, because ..."."""


def is_viewable(reference: Reference) -> bool:
    return reference["media_type"] in (*PICTURES, PDF, "image/jpg", "image/bmp", "image/tiff")


def check_size(reference: Reference) -> None:
    if reference["size"] > (most := MOST_BYTES if reference["media_type"] == PDF else _MOST_SOURCE_BYTES):
        raise NotViewable(f"it has over {most:,} bytes")


def attachment(reference: Reference, data: bytes) -> Attachment:
    try:
        return _pdf(reference, data) if reference["media_type"] == PDF else _picture(reference, data)
    except NotViewable:
        raise
    except ImportError as error:
        raise NotViewable(f"this planner lacks {error.name}, which the client's extra `files` installs") from None
    except Exception:  # both libraries raise errors of any kind on a damaged file
        raise NotViewable(f"it is damaged, or no {reference['media_type']}") from None


def _pdf(reference: Reference, data: bytes) -> Attachment:
    import pypdf

    reader = pypdf.PdfReader(io.BytesIO(data))
    if reader.is_encrypted:
        raise NotViewable("it is encrypted")
    if not 0 < (pages := len(reader.pages)) <= MOST_PAGES:
        raise NotViewable(f"it has {pages} pages, and a model takes 1 to {MOST_PAGES}")
    return Attachment(reference["file_id"], reference["name"], PDF, data, pages)


def _picture(reference: Reference, data: bytes) -> Attachment:
    from PIL import Image, ImageOps

    picture = Image.open(io.BytesIO(data), formats=_READ)
    if picture.width * picture.height > _MOST_PIXELS:
        raise NotViewable(f"it has over {_MOST_PIXELS:,} pixels")
    picture.load()
    kind = picture.get_format_mimetype() or ""  # providers refuse a picture that is not of its stated type
    fits = max(picture.size) <= _LONGEST_SIDE and len(data) <= _MOST_PICTURE_BYTES
    if fits and kind in PICTURES and not getattr(picture, "is_animated", False):
        return Attachment(reference["file_id"], reference["name"], kind, data)
    whole = ImageOps.exif_transpose(picture).convert("RGBA")
    small = Image.alpha_composite(Image.new("RGBA", whole.size, "white"), whole).convert("RGB")
    small.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    for format, quality in (("PNG", 0), ("JPEG", 85), ("JPEG", 40))[kind == "image/jpeg" :]:
        small.save(made := io.BytesIO(), format, quality=quality)
        if made.tell() <= _MOST_PICTURE_BYTES:
            break
    remark = "" if small.size == whole.size else f", scaled from {whole.width}x{whole.height} pixels"
    return Attachment(reference["file_id"], reference["name"], f"image/{format.lower()}", made.getvalue(), 1, remark)
