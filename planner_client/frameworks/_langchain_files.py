"""Files join a LangChain request only as it is sent, so checkpoints hold references and old pictures can leave."""

import math
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from .._run import Run, scope_of
from ..providers.attachments import FROM_TOOLS, LEFT_OUT, attached_to, encoded, label, noted, pdf_name
from ..providers.viewable import PDF, Attachment
from ..turns.turn import viewer


async def with_files(messages: list[AnyMessage], run: Run) -> list[AnyMessage]:
    """They go in a message after the replies, since not every provider takes them within one."""
    wanted = [attached_to(each.text) if isinstance(each, ToolMessage) else [] for each in messages]
    if not any(wanted):
        return messages
    last_turn = max((at for at, each in enumerate(messages) if isinstance(each, AIMessage)), default=0)
    chosen = await viewer(scope_of(run)).for_prompt(wanted, spare_chars=math.inf, sure=last_turn)
    written, blocks = list[AnyMessage](), list[Any]()
    for at, (message, shown) in enumerate(zip(messages, chosen, strict=True)):
        if shown.left_out:
            message = message.model_copy(update={"content": noted(message.text, LEFT_OUT)})
        written.append(message)
        for file in shown.attachments:
            blocks += ({"type": "text", "text": label(file)}, _block(file))
        if blocks and not (messages[at + 1 :] and isinstance(messages[at + 1], ToolMessage)):
            written.append(HumanMessage([{"type": "text", "text": FROM_TOOLS}, *blocks]))
            blocks = []
    return written


def _block(file: Attachment) -> dict[str, Any]:
    data = {"base64": encoded(file), "mime_type": file.media_type}
    return {"type": "file", "filename": pdf_name(file), **data} if file.media_type == PDF else {"type": "image", **data}
