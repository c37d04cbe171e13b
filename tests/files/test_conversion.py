"""A model gets a file as a person would see it, or is told why not."""

import asyncio
import io
import json
import mimetypes
import threading

import docx
import openpyxl
import PIL.Image
import pypdf
import pytest

from planner_client import Agent, File, Image
from planner_client.core.content import is_text
from planner_client.files import conversion
from planner_client.files.conversion import NotConverted, convert
from planner_client.providers import views

from .samples import binary_workbook, form, letter, photo, saved, slow_pdf, tiff, workbook
from .test_loop import listening
from .test_models import execute
from .tools import picture


async def message_with(run, *files, **options):
    """The user's message as the model gets it."""
    prompts = []
    await run.start(Agent(listening(prompts, "Seen."), **options), ["Look.", *files])
    return prompts[0].messages[0]


def opened(data):
    return PIL.Image.open(io.BytesIO(data))


@pytest.mark.parametrize(
    ("format", "orientation", "size", "red"),
    [
        *((format, 6, (120, 160), (110, 10)) for format in ("JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF")),
        ("JPEG", 2, (160, 120), (150, 10)),
        ("JPEG", 3, (160, 120), (150, 110)),
        ("JPEG", 8, (120, 160), (10, 150)),
    ],
)
def test_a_photo_is_upright(format, orientation, size, red):
    _, (data,) = convert("picture", File(photo(format, orientation), "photo"))
    seen = opened(data)
    assert (seen.format in ("JPEG", "PNG"), seen.size, dict(seen.getexif())) == (True, size, {})
    assert seen.getpixel(red)[0] > 200


@pytest.mark.parametrize(("mode", "format"), [("I;16", "PNG"), ("I;16B", "TIFF")])
@pytest.mark.parametrize("width", [30, 2500])
def test_sixteen_bits_keep_their_greys(mode, format, width):
    scan = PIL.Image.frombytes(mode, (width, 10), b"\x80\x80" * width * 10)
    _, (data,) = convert("picture", File(saved(scan, format), "scan"))
    assert opened(data).getpixel((5, 5)) in (127, 128)


def test_what_is_transparent_is_white():
    _, (data,) = convert("picture", File(saved(PIL.Image.new("RGBA", (9, 9)), "PNG"), "signature"))
    assert opened(data).getpixel((0, 0)) == (255, 255, 255)


def test_a_damaged_page_costs_no_other():
    damaged = slow_pdf().replace(b"/FlateDecode", b"/FlateDecodX")
    (page,) = convert("pdf_text", File(damaged, "a.pdf"), first=1, last=None, room=100, seconds=1)[0]["pages"]
    assert "damaged" in page["note"]


def test_a_fax_is_not_squashed():
    _, (data,) = convert("picture", File(saved(PIL.Image.new("1", (200, 100)), "TIFF", dpi=(200, 100)), "fax"))
    assert opened(data).size == (200, 200)


def test_what_is_left_out_of_a_picture_is_said():
    facts, pages = convert("picture", File(tiff(22), "scan"))
    assert len(pages) == 20 and "page 20 of 22. The later pages are not shown" in facts["remarks"][-1]
    film = saved(opened(picture()), "GIF", save_all=True, append_images=[opened(picture(color="blue"))])
    assert convert("picture", File(film, "a"))[0] == {
        "types": ["image/png"],
        "remarks": [", the first frame of an animation"],
    }


async def test_every_page_of_a_scan_is_shown_whatever_its_name(run):
    message = await message_with(run, File(tiff(3), "scan"), Image(photo("HEIF"), "image/jpeg"))
    assert [opened(file.data).getpixel((0, 0)) for file in message.attachments[:3]] == [0, 10, 20]
    assert opened(message.attachments[3].data).size == (120, 160)


async def test_a_form_with_only_an_owners_password_is_shown_with_its_values(run):
    prompts, pdf = [], File(form(user_password="", owner_password="owner"), "form.pdf")
    await run.start(Agent(listening(prompts, "Seen.")), ["Look.", pdf])
    (file,) = prompts[0].messages[0].attachments
    assert not pypdf.PdfReader(io.BytesIO(file.data)).is_encrypted
    assert "Name: Zoë Ångström; Agrees: Yes" in str(prompts[0].to_messages("anthropic"))


async def test_documents_and_texts_come_with_their_message(run):
    table = "name;city\nZoë;Besançon, près de la forêt\n"
    texts = [File(table.encode(encoding), "a.csv", "application/vnd.ms-excel") for encoding in ("utf-8", "utf-16")]
    files = [File(letter(), "a.docx"), File(workbook(), "a.xlsx"), File(table.encode("cp1252"), "b.csv"), *texts]
    text = (await message_with(run, *files)).text
    for said in ("Grüße 0", "kettle", "Our reference 77", "not shown: 1", "| 2026-01-02 | 15% | 00501 |", "Returns"):
        assert said in text
    assert text.count(json.dumps(table, ensure_ascii=False)) == 3


def test_comments_are_shown_and_hidden_text_is_marked():
    document, book = docx.Document(), openpyxl.Workbook()
    paragraph = document.add_paragraph("Refund 5")
    paragraph.add_run("000").font.hidden, paragraph.add_run(" euros").font.hidden = True, False
    document.add_comment(paragraph.runs[0], text="Agreed by phone")
    book.active["B2"], book.active["B2"].comment = 5, openpyxl.comments.Comment("Net of tax", "")
    word, excel = (convert("document", File(saved(each), "a"))[1][0].decode() for each in (document, book))
    assert "[Comment: Agreed by phone]" in word and "it is hidden: 000]" in word
    assert "[Comment on B2: Net of tax]" in excel


def test_what_a_workbook_hides_is_named():
    book = openpyxl.Workbook()
    for number in range(4):
        book.active.append([f"order {number}", "cost", "margin", "price"])
    book.active.row_dimensions.group(2, 3, hidden=True)
    book.active.row_dimensions[9].hidden = True  # it is empty
    book.active.column_dimensions.group("B", "C", hidden=True)
    book.create_sheet("Old").sheet_state = "hidden"
    text = convert("document", File(saved(book), "orders.xlsx"))[1][0].decode()
    assert "order 3" in text and "order 2" not in text and "margin" not in text
    assert text.endswith("are not shown: 2 rows of Sheet; 2 columns of Sheet; the sheet Old]")
    assert b"hidden" not in convert("document", File(workbook(), "plain.xlsx"))[1][0]


def test_a_binary_workbook_is_read_with_a_note_that_it_may_hide_parts():
    text = convert("document", File(binary_workbook("order 7"), "orders.xls"))[1][0].decode()
    assert "order 7" in text and text.endswith("hidden rows, columns or sheets, they are not shown]")


def test_a_formula_that_was_saved_without_its_value_is_named():
    book = openpyxl.Workbook()
    book.create_sheet("Totals").append([2, 3, "=A1+B1"])
    _, (text,) = convert("document", File(saved(book), "sums.xlsx"))
    assert text.decode().endswith("saved without its value: Totals!C1 =A1+B1]")
    assert b"formula" not in convert("document", File(workbook(), "plain.xlsx"))[1][0]


async def test_a_document_that_has_no_room_is_paged(run):
    message = await message_with(run, File(letter(1500), "long.docx"), context_chars=8000)
    assert "Grüße" not in message.text and "read_output" in message.text
    file_id, text, offset = json.loads(message.text.splitlines()[1])["file_id"], "", 0
    while offset is not None:
        turn = await execute(run, ("read_output", {"id": file_id, "offset": offset}))
        reply = json.loads(turn.results[0].output)
        text, offset = text + reply["text"], int(reply["next"].split()[-1][:-1]) if "next" in reply else None
    assert text.startswith("".join(f"Grüße {number}\n\n" for number in range(1500)))


async def test_a_users_file_that_is_not_shown_has_its_reason(run):
    reasons = {
        "a model cannot read a file of the type audio/mpeg": File(b"ID3\0\0", "voice.mp3"),
        "it needs a password": File(form(user_password="user"), "form.pdf"),
        "it is damaged": Image(photo("AVIF")[:200], "image/avif"),
        "it is too large once it is unpacked": File(workbook("XFD1048576"), "wide.xlsx"),
        "it has over 60,000,000 pixels": Image(saved(PIL.Image.new("1", (8000, 8000)), "PNG"), "image/png"),
    }
    message = await message_with(run, *reasons.values())
    notes = message.text.splitlines()[-len(reasons) :]
    assert not message.attachments
    assert [reason in note for reason, note in zip(reasons, notes, strict=True)] == [True] * len(reasons)


def test_a_file_that_takes_too_long_is_refused_and_the_next_is_read(monkeypatch):
    monkeypatch.setattr(conversion, "MOST_SECONDS", 0.5)
    monkeypatch.setattr(conversion, "_idle", [])
    with pytest.raises(NotConverted, match=r"more than 0\.5 s"):
        convert("pdf_text", File(slow_pdf(), "slow.pdf"), first=1, last=None, room=100, seconds=1)
    monkeypatch.undo()
    assert convert("picture", File(picture(), "a.png"))[1] == [picture()]


def test_a_file_that_takes_too_much_memory_is_refused(monkeypatch):
    monkeypatch.setattr(conversion, "MOST_MEMORY", 100 << 20)
    monkeypatch.setattr(conversion, "_idle", [])
    with pytest.raises(NotConverted, match="more than 100 MiB"):
        convert("picture", File(saved(PIL.Image.new("1", (7500, 7500)), "PNG"), "large.png"))


async def test_one_chats_slow_files_stall_no_other_chat(client, run, monkeypatch):
    began, go_on, converted = threading.Event(), threading.Event(), views.converted

    def slowly(job, reference, data):
        if reference["name"] == "slow.png":
            began.set()
            go_on.wait(60)
        return converted(job, reference, data)

    monkeypatch.setattr(views, "converted", slowly)
    slow = [(await run.call("pass_on", {"file": File(picture(n), "slow.png")})).output for n in range(1, 9)]
    stalled = asyncio.create_task(execute(run, *(("read_output", {"id": file["file_id"]}) for file in slow)))
    try:
        assert await asyncio.to_thread(began.wait, 60)
        message = await message_with(client.run("other"), File(picture(color="#010203"), "quick.png"))
        assert (len(message.attachments), stalled.done()) == (1, False)
    finally:
        go_on.set()
        await stalled


def test_types_are_known_where_the_system_lists_none(monkeypatch):
    monkeypatch.setattr(mimetypes, "guess_type", lambda name: (None, None))
    assert [File(b"", name).media_type for name in ("a.webp", "IMG_1.HEIC")] == ["image/webp", "image/heic"]


@pytest.mark.parametrize(
    ("kind", "start", "expected"),
    [
        ("video/mp2t", b"export const a = 1", True),
        ("image/svg+xml", b"<svg/>", True),
        ("application/octet-stream", "é".encode() * 3000, True),
        ("text/csv", b"caf\xe9!", True),
        ("text/plain", "wide".encode("utf-16"), True),
        ("text/plain", b"PK\3\4\0", False),
        ("text/html", b"%PDF-1.7", False),
        ("application/zip", b"\xff\xd8\xff", False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_bytes_say_what_is_text(kind, start, expected):
    assert is_text(kind, start) is expected
