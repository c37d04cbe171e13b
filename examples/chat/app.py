"""A support chat. It keeps nothing itself, so it can be killed at any moment, and any number of it can run.

    pip install '.[accounts,api]'
    executor-pool dev examples/chat/tools.py                  # Redis, a worker and Flower
    uvicorn --app-dir examples/chat wallet:app --port 8001    # a made-up provider, for customers to connect
    uvicorn --app-dir examples/chat app:app --timeout-graceful-shutdown 1   # then open http://127.0.0.1:8000

It has no login: whoever knows a chat's random id can read it, and a customer is a random cookie. In your own app,
derive the run and the user from the session.
nginx.conf shows what a reverse proxy needs.
"""

import asyncio
import json
import secrets
import time
from contextlib import aclosing, asynccontextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import quote
from uuid import UUID

from agent import support
from fastapi import Depends, FastAPI, Form, Query, Request, UploadFile
from fastapi.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, ValidationError

from planner_client import Client, File, FilesUnavailable, NotFound, PoolError, PoolFull, RedisUnavailable, Refused, Run

PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # not SVG, which can hold a script
PROMPT = ("role", "request", "summary", "account", "connect_url")  # what a call asks of its customer

client = Client(planner="chat")


class Attachment(BaseModel):
    """A file's reference, which takes a line of a message's text."""

    file_id: str
    name: str
    media_type: str


@asynccontextmanager
async def lifespan(app):
    async with client:
        await client.wait_ready()
        planners = asyncio.create_task(client.serve([support]))  # or in a service of their own
        yield
        planners.cancel()
        await asyncio.wait([planners])


async def customer_of(request: Request) -> str:
    return request.state.customer


Customer = Annotated[str, Depends(customer_of)]


async def run_of(chat: UUID, customer: Customer) -> Run:
    return client.run(str(chat), user=customer)


Chat = Annotated[Run, Depends(run_of)]
app = FastAPI(lifespan=lifespan)


@app.middleware("http")
async def log_in(request: Request, call_next):
    """The cookie is SameSite=Lax, so another site cannot post a confirmation with it."""
    request.state.customer = request.cookies.get("customer") or secrets.token_hex(16)
    response = await call_next(request)
    if not request.cookies.get("customer"):
        response.set_cookie("customer", request.state.customer, max_age=365 * 86400, httponly=True, samesite="lax")
    return response


@app.exception_handler(PoolError)
def explain(request, error):
    """The page sends a message again after a 503, and hands it back to its writer after a 400."""
    may_pass = isinstance(error, RedisUnavailable | FilesUnavailable | PoolFull)
    return JSONResponse({"detail": str(error)}, 503 if may_pass else 404 if isinstance(error, NotFound) else 400)


@app.post("/chats/{chat}/messages")
async def send(run: Chat, key: Annotated[str, Form()], text: Annotated[str, Form()] = "", files: list[UploadFile] = ()):
    words = [text.replace("\r\n", "\n")] if text else []  # a form sends each line break as CR LF
    attached = [await asyncio.to_thread(File, each.file, each.filename, each.content_type) for each in files]
    await run.send([*words, *attached], agent="support", key=key)


@app.post("/chats/{chat}/stop")
async def stop(run: Chat):
    await run.interrupt()


@app.post("/calls/{action_id}/{verdict}")
async def decide(customer: Customer, action_id: str, verdict: Literal["approve", "deny"], request: int):
    await getattr(client, verdict)(action_id, user=customer, request=request)


@app.get("/connected", response_class=PlainTextResponse)
async def connected(customer: Customer, request: Request):
    """Where the provider sends a customer back to."""
    try:
        return f"Your {await client.connect(str(request.url), user=customer)} is connected. You can close this tab."
    except Refused as refusal:
        return str(refusal)


@app.get("/chats/{chat}/files/{file_id}")
async def download(run: Chat, file_id: str):
    for message in await run.messages():
        for file in for_page(message)["files"]:
            if file["file_id"] == file_id:
                headers = {
                    "Content-Type": file["media_type"] if file["is_picture"] else "application/octet-stream",
                    "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file['name'], safe='')}",
                    "X-Content-Type-Options": "nosniff",
                }
                return Response(await run.read(file_id), headers=headers)
    raise NotFound("This chat has no such file.")


@app.get("/chats/{chat}/events")
async def follow(
    run: Chat, customer: Customer, after: str | None = None, seconds: Annotated[float, Query(gt=0, le=25)] = 25
):
    """The stream ends before a proxy would take it for idle, and so the page can tell a dead line from a quiet chat."""
    lines = (f"data: {json.dumps(event)}\n\n" async for event in events_for(run, customer, after, seconds))
    unbuffered = {"Cache-Control": "no-cache, no-transform", "X-Accel-Buffering": "no"}
    return StreamingResponse(lines, media_type="text/event-stream", headers=unbuffered)


async def events_for(run, customer, cursor, seconds):
    """The chat so far unless there is a cursor, then its events for some seconds, and then where to go on."""
    if cursor is None:
        messages = await run.messages()
        cursor, stop = messages.cursor, (await run.state()).stop if messages else "final_answer"
        shown = [for_page(message) | prompt_for(customer, await state_of(message)) for message in messages]
        yield {"kind": "all", "cursor": cursor, "stop": stop, "messages": shown}
    deadline = time.monotonic() + seconds
    try:
        async with aclosing(run.events(after=cursor)) as events:
            while True:
                event = await asyncio.wait_for(anext(events), deadline - time.monotonic())
                cursor = event.cursor
                yield for_page(event) | prompt_for(customer, event)
    except TimeoutError:
        yield {"kind": "pause", "cursor": cursor}
    except NotFound:  # the browser was away for so long that those events are gone
        yield {"kind": "pause", "cursor": None}


async def state_of(message):
    """Where a message's call stands, if it has not ended."""
    is_open = message.action_id and message.status and not message.status.ended
    return await client.handle(message.action_id).state() if is_open else None


def prompt_for(customer, told):
    """What a call's event or state asks of its own customer. Whoever else reads the chat is shown none of it."""
    prompt = {name: getattr(told, name) if told and told.user == customer else None for name in PROMPT}
    return {**dict.fromkeys(set(PROMPT) - {"role"}), "prompt": prompt}


def for_page(said):
    """A message or an event, with the user's files taken out of its text."""
    fields, lines, files = asdict(said), [], []
    if fields.get("role") != "user" and fields.get("kind") != "message":
        return {**fields, "files": []}
    for line in said.text.split("\n"):
        try:
            file = Attachment.model_validate_json(line)
            files.append({**file.model_dump(), "is_picture": file.media_type in PICTURES})
        except ValidationError:
            lines.append(line)
    return {**fields, "text": "\n".join(lines), "files": files}


app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
