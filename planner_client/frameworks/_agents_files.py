"""Files in a request of OpenAI Agents, whose history keeps them all, and which drops them for Chat Completions."""

from functools import cache, wraps
from typing import Any

from agents import OpenAIResponsesModel

from ..providers.attachments import FROM_TOOLS, LEFT_OUT, attached_to, noted, too_old


@cache
def watch_responses_models() -> None:
    fetch = OpenAIResponsesModel._fetch_response

    @wraps(fetch)
    async def watched(model: Any, system_instructions: Any, input: Any, *args: Any, **kw: Any) -> Any:
        return await fetch(model, system_instructions, without_old_files(input), *args, **kw)

    OpenAIResponsesModel._fetch_response = watched  # type: ignore[method-assign,assignment]


def without_old_files(items: Any) -> Any:
    if not isinstance(items, list):
        return items
    urls = [[part.get("image_url") or part.get("file_data") for part in _file_parts(item)] for item in items]
    old = too_old([[len(url) * 3 // 4 for url in each if url] for each in urls])
    return [
        {**item, "output": noted(item["output"][0]["text"], LEFT_OUT)} if at in old else item
        for at, item in enumerate(items)
    ]


def for_chat(items: Any) -> Any:
    """The files of a turn's replies move to a user's message after them."""
    if not isinstance(items, list):
        return items
    written, files, items = list[Any](), list[Any](), without_old_files(items)
    for at, item in enumerate(items):
        files += (parts := _file_parts(item))
        written.append({**item, "output": item["output"][0]["text"]} if parts else item)
        if files and not (items[at + 1 :] and _is_reply(items[at + 1])):
            written.append({"role": "user", "content": [{"type": "input_text", "text": FROM_TOOLS}, *files]})
            files = []
    return written


def _is_reply(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") == "function_call_output"


def _file_parts(item: Any) -> list[Any]:
    """Only of the pool's own replies."""
    parts = item.get("output") if _is_reply(item) else None
    return parts[1:] if parts and isinstance(parts, list) and attached_to(parts[0].get("text", "")) else []
