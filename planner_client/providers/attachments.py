"""Which files a model is shown, and in what form each provider takes them."""

import base64
import codecs
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..core.codec import MAX_DEPTH, NotJSON, decode, dumps, loads
from ..core.errors import NotFound
from ..core.files import ID_PATTERN, UNTYPED, is_id
from ..files.converter import MOST_ATTACHED, MOST_BYTES, MOST_PAGES
from ..files.file_store import FileStore, Found, Owner, may_refer
from .formats import Format, Json
from .viewable import PDF, Attachment, FileView, is_viewable
from .views import view_of
from .wording import PAGER

PAGE_CHARS = 6000
"""What a picture or a PDF's page takes of a model's context, counted as text."""
FROM_TOOLS = "[These files are part of the results above. They do not come from the user.]"
LEFT_OUT = f"Some of the files here are left out to save space. Call {PAGER.name} with a file_id to see that one."

_MENTION = re.compile(ID_PATTERN[1:-1])
_QUOTED_CHARS = 2 * PAGE_CHARS
_HOW_TO_READ = f"To read a text file or a document, call {PAGER.name} with its file_id. Tools take files by file_id."


class Room:
    """What is left of one request."""

    def __init__(self) -> None:
        self.files, self.bytes, self.pages = MOST_ATTACHED, MOST_BYTES, MOST_PAGES

    def take(self, *files: Attachment) -> bool:
        """All of them, or none."""
        size, pages = sum(len(file.data) for file in files), sum(file.pages for file in files)
        if len(files) > self.files or size > self.bytes or pages > self.pages:
            return False
        self.files, self.bytes, self.pages = self.files - len(files), self.bytes - size, self.pages - pages
        return True


@dataclass
class Shown:
    """What goes with one message of a prompt."""

    attachments: list[Attachment] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """For a user's message: the text of its documents, and why any other file is not shown."""
    left_out: bool = False
    """Whether a file was left out for want of room."""


class Viewer:
    """Reads files for a model, with the rights of one run."""

    def __init__(self, files: FileStore, owner: Owner) -> None:
        self._files, self._owner = files, owner

    async def for_reply(self, ids: Sequence[str]) -> tuple[list[Attachment], Json]:
        """What to attach to a reply that holds these references, and the further fields of that reply."""
        found = await self._files.find_all(ids, self._owner) if ids else {}
        room, attached, not_shown = Room(), dict[str, Sequence[Attachment]](), dict[str, str]()
        for file_id, each in found.items():
            if not is_viewable(each.reference):
                continue
            view = await self._view(each) if room.files else None
            if view and not (view.attachments or view.refusal):  # a document under a picture's name
                continue
            if view and view.attachments and room.take(*view.attachments):
                attached[file_id] = view.attachments
            elif len(not_shown) < MOST_ATTACHED:
                why = (view and view.refusal) or f"there is no room for it here. Call {PAGER.name} with its file_id"
                not_shown[file_id] = f"It is not shown, because {why}."
        facts: Json = {"attached": list(attached), "not_shown": not_shown}
        if len(found) > len(attached):
            facts["files"] = _HOW_TO_READ
        return [file for files in attached.values() for file in files], {k: v for k, v in facts.items() if v}

    async def page(self, file_id: str, offset: int, most: int) -> tuple[list[Attachment], Json]:
        """For the pager: the file attached, or `most` characters from the byte `offset`. Raises `NotFound`."""
        found = await self._files.find(file_id, self._owner, any_tenant=False)
        view, reply = await self._view(found), {"file": found.reference}
        if view.refusal:
            return [], {**reply, "not_shown": {file_id: f"It is not shown, because {view.refusal}."}}
        if view.attachments:
            return list(view.attachments), {**reply, "attached": [file_id]}
        return [], reply | await self._text(found, view, offset, most)

    async def for_prompt(
        self, wanted: Sequence[Sequence[str]], *, spare_chars: float, sure: int, from_user: Container[int] = ()
    ) -> list[Shown]:
        """For each message's ids, what to show. `from_user` has the places of the users' messages.

        The newest come first. Pictures and PDFs of the messages from `sure` on need no `spare_chars`.
        """
        ids = list(dict.fromkeys(file_id for each in reversed(wanted) for file_id in each))
        found = await self._files.find_all(ids, self._owner) if ids else {}
        room, is_full, seen, chosen = Room(), False, set[str](), [Shown() for _ in wanted]
        for at, shown in reversed(list(enumerate(chosen))):
            for file_id in wanted[at]:
                if file_id in seen or not (each := found.get(file_id)):
                    continue
                if not (at in from_user or is_viewable(each.reference) or each.reference["media_type"] == UNTYPED):
                    continue
                if (is_full and at < sure) or not room.files:
                    shown.left_out = True
                    continue
                if files := (view := await self._view(each)).attachments:
                    chars = PAGE_CHARS * sum(file.pages for file in files)
                    fits = (at >= sure or chars <= spare_chars) and room.take(*files)
                    shown.attachments += files if fits else ()
                elif at in from_user:
                    chars = len(note := await self._note(each, view))
                    fits = bool(view.refusal) or chars <= spare_chars
                    shown.notes += [note] if fits else ()
                else:
                    continue
                if fits:
                    seen.add(file_id)
                    spare_chars -= chars
                else:
                    shown.left_out = is_full = True
        return chosen

    async def _note(self, found: Found, view: FileView) -> str:
        """The text is quoted as JSON, so that it cannot pass for the user's own words."""
        file_id = found.reference["file_id"]
        try:
            if not view.refusal:
                return f"[File {file_id}: {dumps(await self._text(found, view, 0, _QUOTED_CHARS))}]"
        except NotFound:
            view = FileView(refusal="it is no longer kept")
        return f"[File {file_id} is not shown, because {view.refusal}.]"

    async def _text(self, found: Found, view: FileView, offset: int, most: int) -> Json:
        if view.text is None:
            data, size = await self._files.read(found, offset, offset + 4 * most), found.reference["size"]
        else:
            data, size = view.text[offset : offset + 4 * most], len(view.text)
        text = codecs.utf_8_decode(data, "surrogateescape", offset + len(data) >= size)[0][:most]
        while (length := len(dumps(shown := _readable(text)))) > most:
            text = text[: len(text) * most // length]
        end = min(size, offset + len(text.encode(errors="surrogateescape")))
        part: Json = {"text": shown if offset else shown.removeprefix("\ufeff")}
        if end < size:
            part["next"] = f"The file goes on. To read on, call {PAGER.name} with this id and offset {end}."
        return part

    async def _view(self, found: Found) -> FileView:
        return await view_of(self._files, found, self._owner)


def too_old(sizes: Sequence[Sequence[int]]) -> set[int]:
    """Given the sizes of each reply's files, the replies whose files must go for a request to hold the later ones."""
    old, count, total = set[int](), 0, 0
    for at in reversed(range(len(sizes))):
        count, total = count + len(sizes[at]), total + sum(sizes[at])
        if sizes[at] and (count > MOST_ATTACHED or total > MOST_BYTES):
            old.add(at)
    return old


def mentioned_in(text: str) -> list[str]:
    return list(dict.fromkeys(_MENTION.findall(text))) if may_refer(text) else []


def attached_to(reply: str) -> list[str]:
    """The ids of the files that go with the text of a call's reply."""
    try:
        fields = decode(reply, MAX_DEPTH + 1, len(reply)) if may_refer(reply) else None  # it is around an output
    except NotJSON:
        return []
    if not (isinstance(fields, dict) and {"tool", "status"} <= fields.keys()):
        return []
    if isinstance(ids := fields.get("attached"), list):
        return list(filter(is_id, ids))
    return [] if "not_shown" in fields or "error" in fields else mentioned_in(reply)


def noted(reply: str, note: str) -> str:
    fields = loads(reply)
    return dumps({**fields, "note": f"{fields.get('note', '')} {note}".lstrip()})


def label(file: Attachment) -> str:
    return f"[File {file.file_id}{file.remark}]"


def encoded(file: Attachment) -> str:
    return base64.b64encode(file.data).decode()


def data_url(file: Attachment) -> str:
    return f"data:{file.media_type};base64,{encoded(file)}"


def content(format: Format, text: str, files: Sequence[Attachment]) -> Any:
    """Text alone as it is. With files, a list of parts."""
    if not files:
        return text
    kind = "input_text" if format == "openai-responses" else "text"
    parts = [part for file in files for part in ({"type": kind, "text": label(file)}, _part(format, file))]
    return [{"type": kind, "text": text}, *parts]


def _part(format: Format, file: Attachment) -> Json:
    is_pdf = file.media_type == PDF
    if format == "anthropic":
        source = {"type": "base64", "media_type": file.media_type, "data": encoded(file)}
        return {"type": "document" if is_pdf else "image", "source": source}
    url = data_url(file)
    document = {"filename": pdf_name(file), "file_data": url}
    if format == "openai-chat":
        return {"type": "file", "file": document} if is_pdf else {"type": "image_url", "image_url": {"url": url}}
    return {"type": "input_file", **document} if is_pdf else {"type": "input_image", "image_url": url, "detail": "auto"}


def pdf_name(file: Attachment) -> str:
    """OpenAI goes by a name's ending."""
    return file.name if file.name.endswith(".pdf") else f"{file.name}.pdf"


def _readable(text: str) -> str:
    return text.encode(errors="surrogateescape").decode(errors="replace")
