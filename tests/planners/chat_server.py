"""Serves examples/chat on the port given. Its model stops after "Order A1 is" until the test releases "answer"."""

import sys
from dataclasses import replace

import uvicorn

from tests.support.effects import hold_async

sys.path.insert(0, "examples/chat")
import agent


async def model(prompt):
    async for piece in agent.model(prompt):
        yield piece
        if piece == "is ":
            await hold_async("answer")


agent.support = replace(agent.support, model=model)
uvicorn.run("app:app", port=int(sys.argv[1]))
