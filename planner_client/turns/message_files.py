"""Files in a run's messages. A transcript holds only their references, and each prompt gets the bytes anew."""

from collections.abc import Sequence
from dataclasses import replace

from .._scope import RunScope
from ..core.codec import NotJSON, dumps
from ..core.errors import ConfigError
from ..core.files import File, Reference, is_reference, known_id
from ..files.file_store import NoSuchFile
from ..providers.attachments import LEFT_OUT, Shown, attached_to, mentioned_in, noted
from ..providers.history import Message, size_of
from .turn import viewer

Part = str | File | Reference
MessageContent = Part | Sequence[Part]
"""Text, a file, or a list of both."""


async def as_text(run: RunScope, said: MessageContent) -> str:
    """Each file becomes its reference on a line of its own, and is kept for as long as the run."""
    if isinstance(said, str) or not (isinstance(said, File | list | tuple) or is_reference(said)):
        return said  # type: ignore[return-value]  # the loop words the error for what is no message
    parts = list(said) if isinstance(said, list | tuple) else [said]
    for part in parts:
        if not (isinstance(part, str | File) or is_reference(part)):
            raise ConfigError(f"A message holds text, files and references to files, not {type(part).__name__}.")
    files, owner = run.files(None)
    new, known = [part for part in parts if isinstance(part, File)], [p["file_id"] for p in parts if is_reference(p)]
    try:
        kept = await files.keep(new, known, {"run": True}, owner) if new or known else {}
    except NotJSON as error:
        raise ConfigError(f"The message {error}.") from None
    for file_id in set(known) - kept.keys():
        raise NoSuchFile(file_id)
    ids = (
        known_id(part) if isinstance(part, File) else None if isinstance(part, str) else part["file_id"]
        for part in parts
    )
    return "\n".join(dumps(kept[each]) if each else str(part) for part, each in zip(parts, ids, strict=True))


async def with_files(run: RunScope, messages: list[Message], most: int) -> list[Message]:
    """Files take only the room that the text leaves of `most` characters, so old ones leave first.

    The pictures and PDFs since the model's last turn stay in any case.
    """
    wanted = list(map(_wanted, messages))
    if not any(wanted):
        return messages
    last_turn = max((at for at, message in enumerate(messages) if message.role == "assistant"), default=0)
    spare = most - sum(size_of(message) for message in messages)
    from_user = {at for at, message in enumerate(messages) if message.role == "user"}
    chosen = await viewer(run).for_prompt(wanted, spare_chars=spare, sure=last_turn, from_user=from_user)
    return [
        replace(message, text=_with_notes(message, shown), attachments=shown.attachments)
        for message, shown in zip(messages, chosen, strict=True)
    ]


def _with_notes(message: Message, shown: Shown) -> str:
    if message.role == "tool":
        return noted(message.text, LEFT_OUT) if shown.left_out else message.text
    return "\n".join([message.text, *shown.notes, *[f"[{LEFT_OUT}]"] * shown.left_out])


def _wanted(message: Message) -> list[str]:
    if message.role == "assistant":
        return []
    return attached_to(message.text) if message.role == "tool" else mentioned_in(message.text)
