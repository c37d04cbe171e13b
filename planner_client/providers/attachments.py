"""Which files a model is shown, and in what form each provider takes them."""

import asyncio
import base64
import codecs
import re
import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from ..core.codec import NotJSON, decode, dumps
from ..core.errors import NotFound
from ..core.files import ID_PATTERN, is_id
from ..files.file_store import FileStore, Found, Owner, may_refer
from .formats import Format, Json
from .viewable import MOST_BYTES, MOST_PAGES, PDF, Attachment, NotViewable, attachment, check_size, is_viewable
from .wording import PAGER

MOST_ATTACHED = 20
"""To one request."""
PAGE_CHARS = 6000
"""What a picture or a PDF's page takes of a model's context, counted as text."""
FROM_TOOLS = "[These files are part of the results above. They do not come from the user.]"
LEFT_OUT = f"Some of the files here are left out to save space. Call {PAGER.name} with a file_id to see that one."

_MENTION = re.compile(ID_PATTERN[1:-1])
_CACHED_BYTES = 4 * MOST_BYTES
_cache: OrderedDict[str, Attachment] = OrderedDict()
_cache_lock = threading.Lock()


class Room:
    """What is left of one request."""

    def __init__(self) -> None:
        self.files, self.bytes, self.pages = MOST_ATTACHED, MOST_BYTES, MOST_PAGES

    def take(self, file: Attachment) -> bool:
        if self.files < 1 or len(file.data) > self.bytes or file._pages > self.pages:
            return False
        self.files, self.bytes, self.pages = self.files - 1, self.bytes - len(file.data), self.pages - file._pages
        return True


class Viewer:
    """Reads files for a model, with the rights of one run."""

    def __init__(self, files: FileStore, owner: Owner) -> None:
        self._files, self._owner = files, owner

    async def for_reply(self, ids: Sequence[str]) -> tuple[list[Attachment], Json]:
        """What to attach to a reply that holds these references, and the further fields of that reply."""
        found = await self._files.find_all(ids, self._owner) if ids else {}
        room, attached, not_shown = Room(), list[Attachment](), dict[str, str]()
        for file_id, each in found.items():
            if not is_viewable(each.reference):
                continue
            try:
                if not (room.files and room.take(file := await self._load(each))):
                    raise NotViewable(f"there is no room for it here. Call {PAGER.name} with its file_id")
                attached.append(file)
            except NotViewable as why:
                if len(not_shown) < MOST_ATTACHED:
                    not_shown[file_id] = f"It is not shown, because {why}."
        facts: Json = {"attached": [file.file_id for file in attached], "not_shown": not_shown}
        if len(found) > len(attached):
            facts["files"] = f"To read a text file, call {PAGER.name} with its file_id. Tools take files by file_id."
        return attached, {name: value for name, value in facts.items() if value}

    async def page(self, file_id: str, offset: int, most: int) -> tuple[list[Attachment], Json]:
        """For the pager: the file attached, or `most` characters from the byte `offset`. Raises `NotFound`."""
        found = await self._files.find(file_id, self._owner, any_tenant=False)
        reply: Json = {"file": found.reference}
        if is_viewable(found.reference):
            attached, facts = await self.for_reply([file_id])
            return attached, reply | {name: value for name, value in facts.items() if name != "files"}
        data, size = await self._files.read(found, offset, offset + 4 * most), found.reference["size"]
        if b"\0" in data:
            return [], reply | {"next": "It is not UTF-8 text, so only a tool can read it. Pass one its file_id."}
        text = codecs.utf_8_decode(data, "surrogateescape", offset + len(data) >= size)[0][:most]
        while (length := len(dumps(shown := _readable(text)))) > most:
            text = text[: len(text) * most // length]
        end = min(size, offset + len(text.encode(errors="surrogateescape")))
        reply["text"] = shown if offset else shown.removeprefix("\ufeff")
        if end < size:
            reply["next"] = f"The file goes on. To read on, call {PAGER.name} with this id and offset {end}."
        return [], reply

    async def for_prompt(
        self, wanted: Sequence[Sequence[str]], *, spare_chars: float, sure: int
    ) -> list[tuple[list[Attachment], bool]]:
        """For each message's ids, the files to attach and whether any was left out for want of room.

        The newest come first. Those of the messages from `sure` on need no `spare_chars`.
        """
        ids = list(dict.fromkeys(file_id for each in reversed(wanted) for file_id in each))
        found = await self._files.find_all(ids, self._owner) if ids else {}
        room, is_full, seen = Room(), False, set[str]()
        chosen = [(list[Attachment](), False) for _ in wanted]
        for at in reversed(range(len(wanted))):
            for file_id in wanted[at]:
                if file_id in seen or file_id not in found or not is_viewable(found[file_id].reference):
                    continue
                try:
                    file = None if is_full and at < sure else await self._load(found[file_id])
                except NotViewable:
                    continue
                if file and (at >= sure or file._pages * PAGE_CHARS <= spare_chars) and room.take(file):
                    chosen[at][0].append(file)
                    seen.add(file_id)
                    spare_chars -= file._pages * PAGE_CHARS
                else:
                    chosen[at], is_full = (chosen[at][0], True), True
        return chosen

    async def _load(self, found: Found) -> Attachment:
        """Each turn of a run needs the same files again, so the latest are kept."""
        if (file := _cache.get(found.blob)) is None:
            check_size(found.reference)
            try:
                data = await self._files.read(found)
            except NotFound:
                raise NotViewable("it is no longer kept") from None
            file = await asyncio.to_thread(attachment, found.reference, data)
            with _cache_lock:
                _cache[found.blob] = file
                while len(_cache) > 1000 or sum(len(each.data) for each in _cache.values()) > _CACHED_BYTES:
                    _cache.popitem(last=False)
        return file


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
        fields = decode(reply, most=len(reply)) if may_refer(reply) else None
    except NotJSON:
        return []
    if not (isinstance(fields, dict) and {"tool", "status"} <= fields.keys()):
        return []
    if isinstance(ids := fields.get("attached"), list):
        return list(filter(is_id, ids))
    return [] if "not_shown" in fields or "error" in fields else mentioned_in(reply)


def noted(reply: str, note: str) -> str:
    fields = decode(reply, most=len(reply))
    return dumps({**fields, "note": f"{fields.get('note', '')} {note}".lstrip()})


def label(file: Attachment) -> str:
    return f"[File {file.file_id}{file._remark}]"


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
