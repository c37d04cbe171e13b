"""A user's message, as rules get to know of it."""

from ..core.wire import Heard
from ..judging.digests import digests_for
from ..providers.attachments import mentioned_in


def heard_in(message: str, salt: str | None) -> Heard:
    """`message` is as `as_text` makes it. Without a salt, it says only whether there are files."""
    heard = Heard()
    if mentioned_in(message):
        heard["files"] = True
        # The user has chosen the file, but whoever made it has chosen its name.
        message = "\n".join(map(_id_or_text, message.split("\n")))
    if salt:
        heard["salt"], heard["words"] = salt, digests_for(salt).heard(message)
    return heard


def _id_or_text(line: str) -> str:
    ids = mentioned_in(line) if line.startswith("{") else []
    return ids[0] if ids else line
