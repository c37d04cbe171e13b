"""A llama-server with the small model in it."""

from collections import Counter
from pathlib import Path

import httpx2
import openai

from executor_pool.local.servers import free_port
from planner_client import Prompt
from planner_client.models import OpenAIChat
from tests.support.pool import Pool
from tests.support.processes import wait_for

from .convert import MODEL, convert

CONTEXT_TOKENS = 2048


class Server:
    """A llama-server, and the statuses that it has answered with."""

    def __init__(self, pool: Pool, program: str) -> None:
        convert(weights := pool.folder / "model.gguf")
        port, template = free_port(), Path(__file__).with_name("template.jinja")
        flags = ["--host", "127.0.0.1", "--port", port, "--ctx-size", CONTEXT_TOKENS, "--parallel", 1, "--threads", 1]
        process = pool.start(program, "--model", weights, "--jinja", "--chat-template-file", template, *flags)
        wait_for(lambda: "model loaded" in process.log or not process.alive)
        self.statuses = Counter[int]()
        hooks = {"response": [lambda response: self.statuses.update([response.status_code])]}
        http = httpx2.Client(event_hooks=hooks, trust_env=False, timeout=120)
        self.url = f"http://127.0.0.1:{port}/v1"
        self.sdk = openai.OpenAI(base_url=self.url, api_key="none", max_retries=0, http_client=http)

    def answered(self) -> str:
        """Its statuses since this was last asked."""
        said = ", ".join(f"{count} of HTTP {status}" for status, count in self.statuses.items())
        self.statuses.clear()
        return said

    def model(self, first: list, **options: object) -> "Primed":
        return Primed(first, self.sdk, MODEL, temperature=0, **options)


class Primed(OpenAIChat):
    """Plays back its first turns. The rest are the real model's."""

    def __init__(self, first: list, *args: object, **options: object) -> None:
        super().__init__(*args, **options)
        self._first = first

    async def __call__(self, prompt: Prompt) -> object:
        return self._first[prompt.turn - 1] if prompt.turn <= len(self._first) else await super().__call__(prompt)
