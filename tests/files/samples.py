"""Files as phones, scanners and office programs make them."""

import datetime
import io
import struct

import docx
import openpyxl
import PIL.Image
import pypdf
from pypdf.annotations import FreeText
from pypdf.generic import ArrayObject, DecodedStreamObject, DictionaryObject, NameObject, TextStringObject

from .tools import picture


def saved(thing, *args, **options):
    thing.save(data := io.BytesIO(), *args, **options)
    return data.getvalue()


def photo(format, orientation=6, size=(160, 120)):
    """Stored with red in the top left corner, and blue elsewhere."""
    if format == "HEIF":
        import pillow_heif

        pillow_heif.register_heif_opener()
    stored, exif = PIL.Image.new("RGB", size, "blue"), PIL.Image.Exif()
    stored.paste("red", (0, 0, size[0] // 2, size[1] // 2))
    exif[0x0112] = orientation
    return saved(stored, format, exif=exif.tobytes())


def tiff(pages):
    first, *rest = (PIL.Image.new("L", (20, 30), 10 * page) for page in range(pages))
    return saved(first, "TIFF", save_all=True, append_images=rest)


def _object(**entries):
    def typed(value):
        if not isinstance(value, str):
            return value
        return NameObject(value) if value.startswith("/") else TextStringObject(value)

    return DictionaryObject({NameObject(f"/{key}"): typed(value) for key, value in entries.items()})


def _written(writer):
    writer.write(data := io.BytesIO())
    return data.getvalue()


def form(**passwords):
    writer = pypdf.PdfWriter()
    writer.add_blank_page(600, 800)
    choices = ArrayObject([ArrayObject(map(TextStringObject, ("NO", "Norway")))])
    for field in (
        _object(FT="/Tx", T="f1_01", TU="Name", V="Zoë Ångström"),
        _object(FT="/Btn", T="Agrees", V="/Yes"),
        _object(Parent=_object(FT="/Ch", T="Country", V="NO", Opt=choices)),
        _object(FT="/Tx", T="Empty"),
    ):
        writer.add_annotation(0, DictionaryObject({**field, **_object(Subtype="/Widget")}))
    writer.add_annotation(0, FreeText(text="Paid in cash", rect=(0, 0, 99, 20)))
    if passwords:
        writer.encrypt(**passwords, algorithm="AES-256")
    return _written(writer)


def slow_pdf():
    """A few kilobytes that take minutes to read."""
    writer, stream = pypdf.PdfWriter(), DecodedStreamObject()
    page = writer.add_blank_page(600, 800)
    page[NameObject("/Resources")] = _object(Font=_object(F1=_object(Subtype="/Type1", BaseFont="/Courier")))
    stream.set_data(b"BT /F1 1 Tf (a) Tj ET\n" * 1_000_000)
    page.replace_contents(stream.flate_encode())
    return _written(writer)


def letter(paragraphs=1):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Our reference 77"
    for number in range(paragraphs):
        document.add_paragraph(f"Grüße {number}")
    document.add_table(1, 2).rows[0].cells[1].text = "kettle"
    document.add_picture(io.BytesIO(picture()))
    return saved(document)


def workbook(far_cell=None):
    book = openpyxl.Workbook()
    book.active.append(["when", "share", "postcode"])
    book.active.append([datetime.date(2026, 1, 2), 0.15, 501])
    book.active["B2"].number_format, book.active["C2"].number_format = "0%", "00000"
    second = book.create_sheet("Returns")
    second["A1"] = second[far_cell or "B1"] = "toaster"
    return saved(book)


def binary_workbook(text):
    """An .xls file with one cell: BIFF8 records, as the one stream of a compound file with sectors of 512 bytes."""
    free, last = 0xFFFFFFFF, 0xFFFFFFFE

    def record(kind, data=b""):
        return struct.pack("<HH", kind, len(data)) + data

    def part(kind, content):
        return record(0x809, struct.pack("<HH12x", 0x600, kind)) + content + record(0xA)

    def index(sheet_at):
        return part(0x5, record(0x85, struct.pack("<I2xBx", sheet_at, 5) + b"Sheet"))

    def entry(name, kind, child, start, size):
        named = f"{name}\0".encode("utf-16-le")
        return struct.pack("<64sHBB3I36xIQ", named, len(named), kind, 1, free, free, child, start, size)

    stream = index(len(index(0))) + part(0x10, record(0x204, struct.pack("<6xHx", len(text)) + text.encode()))
    header = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack(
        "<16x5H10x9I", 0x3E, 3, 0xFFFE, 9, 6, 1, 1, 0, 4096, last, 0, last, 0, 0
    )
    sectors = struct.pack("<10I", 0xFFFFFFFD, last, *range(3, 10), last)
    folder = entry("Root Entry", 5, 1, last, 0) + entry("Workbook", 2, free, 2, 4096)
    return (
        header.ljust(512, b"\xff") + sectors.ljust(512, b"\xff") + folder.ljust(512, b"\0") + stream.ljust(4096, b"\0")
    )
