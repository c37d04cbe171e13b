"""What servers that are compatible with Chat Completions need beyond it. docs/providers.md lists their reasons."""

from collections.abc import Callable, Collection
from typing import Any

from .counts import counts_of, field_of
from .deltas import dicts
from .formats import Json

_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_MISTRAL_MODELS = ("mistral-", "magistral-", "pixtral-", "ministral-", "devstral-", "codestral-")
_MOST_CHARS_PER_TOKEN = 6


class CompatibleServer:
    """Known by its host or by the model's name. After a wrong guess the request is refused, and tried with less."""

    def __init__(self, host: str, model: str) -> None:
        model = model.lower()
        self._wants_signatures = "gemini" in model
        self._wants_reasoning = host.endswith("deepseek.com") or model.startswith("deepseek-")
        self._pdf_part = "file"
        if host.endswith("googleapis.com") or model.startswith(("gemini", "models/gemini")):
            self._pdf_part = "image_url"
        elif host.endswith("mistral.ai") or model.startswith(_MISTRAL_MODELS):
            self._pdf_part = "document_url"

    def stand_ins(self, messages: list[Json]) -> dict[str, list[tuple[Json, Any]]]:
        """For turns that the model did not write itself: by field, the objects that lack it and the value to give."""
        said = [message for message in messages if message["role"] == "assistant"]
        wanted: dict[str, list[tuple[Json, Any]]] = {}
        if self._wants_signatures:
            wanted["extra_content"] = [(call, _UNSIGNED) for each in said for call in each.get("tool_calls", ())[:1]]
        if self._wants_reasoning or any("reasoning_content" in message for message in said):
            wanted["reasoning_content"] = [(message, " ") for message in said]
        lacking = {name: [pair for pair in pairs if name not in pair[0]] for name, pairs in wanted.items()}
        return {name: pairs for name, pairs in lacking.items() if pairs}

    def adapt(self, messages: list[Json], without: Collection[str]) -> None:
        """Changes a request's messages in place. It adds none of the fields in `without`."""
        for name, lacking in self.stand_ins(messages).items():
            for holder, value in () if name in without else lacking:
                holder[name] = value
        kind = self._pdf_part
        for message in messages:
            for part in dicts(message["content"]) if message["role"] == "user" else ():
                if part["type"] == "file" != kind:
                    url = part.pop("file")["file_data"]
                    part |= {"type": kind, kind: {"url": url} if kind == "image_url" else url}


def dropped_messages(response: Any, chars: Callable[[], int]) -> bool:
    """Whether Ollama has cut a request of so many characters to fit its context. Only its count of tokens shows it."""
    if field_of(response, "system_fingerprint") != "fp_ollama":
        return False
    return 0 < counts_of(field_of(response, "usage")).input * _MOST_CHARS_PER_TOKEN < chars()
