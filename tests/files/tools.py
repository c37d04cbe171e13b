import hashlib
import io
import json
import tempfile
from pathlib import Path

import PIL.Image
import pypdf
from pydantic import BaseModel, SecretStr

from executor_pool import Context, Deferred, File, Image, Registry, ToolError
from tests.support.effects import hold, record

registry = Registry()


def picture(width=40, height=30, color="red", format="PNG"):
    PIL.Image.new("RGB", (width, height), color).save(data := io.BytesIO(), format)
    return data.getvalue()


def pdf(pages):
    writer = pypdf.PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(100, 100)
    writer.write(data := io.BytesIO())
    return data.getvalue()


def filling(size):
    return (bytes(range(251)) * (size // 251 + 1))[:size]


class Report(BaseModel):
    title: str
    pages: list[Image]


@registry.tool(effect="read")
async def screenshot(color: str = "red", width: int = 40, height: int = 30) -> dict:
    return {"title": "Home", "shot": Image(picture(width, height, color), "image/png")}


@registry.tool(effect="read")
def report() -> Report:
    return Report(title="Q3", pages=[Image(picture(color=color), "image/png") for color in ("red", "blue")])


@registry.tool(effect="read")
def export(size: int, name: str = "export.bin") -> File:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_bytes(filling(size))
        return File(path)


@registry.tool(effect="read")
def describe(file: File) -> dict:
    return {"name": file.name, "type": file.media_type, "sha": hashlib.sha256(file.open().read()).hexdigest()}


@registry.tool(effect="read")
async def measure(photo: Image) -> list:
    return list(PIL.Image.open(photo.open()).size)


@registry.tool(effect="read")
def pass_on(file: File) -> File:
    return file


@registry.tool(effect="read")
def echo(value):
    return value


@registry.tool(effect="read")
async def measure_own(ctx: Context) -> list:
    return (await ctx.call("measure", {"photo": Image(picture(7, 9), "image/png")})).unwrap()


@registry.tool(effect="read")
def rows(count: int) -> list:
    return [{"n": n, "text": "x" * 100} for n in range(count)]


@registry.tool(effect="read")
def login(password: SecretStr, padding: str) -> dict:
    return {"said": f"{password.get_secret_value()} {padding}"}


@registry.tool(effect="write", key="{order}")
def invoice(order: str, wait: str = "") -> File:
    record("invoices", order=order)
    if wait:
        hold(wait)
    return File(f"invoice {order}", "invoice.txt")


@registry.tool(effect="write", timeout=2)
def receipt(order: str) -> File:
    record("receipts", order=order)
    return File(f"receipt {order}", "receipt.txt")


@registry.tool(effect="idempotent", max_attempts=1)
def archive(file: File) -> int:
    record("archived", file=file.name)
    return file.size


@registry.tool(effect="read")
def refuse(notes: list[str]) -> None:
    raise ToolError(f"{len(notes)} notes")


@registry.tool(effect="write", approval=True)
def publish(title: str, text: str) -> int:
    return len(text)


class Letter(BaseModel):
    text: str
    pin: SecretStr


@registry.tool(approval=True)
def post(to: str, letter: Letter) -> str:
    if to == "nobody":
        raise ToolError("No such address.")
    return letter.pin.get_secret_value()


def unbind(ctx, arguments, output):
    return [len(arguments["text"]), len(output)]


@registry.tool(undo=unbind)
def bind(text: str) -> str:
    return text * 2


@registry.tool(effect="read")
def parse(text: str):
    return json.loads(text)


@registry.tool(effect="write")
def render(ctx: Context) -> File:
    record("renders", token=ctx.completion_token)
    raise Deferred(timeout=60)


@registry.tool
def print_letter(ctx: Context, letter: Letter) -> None:
    record("letters", token=ctx.completion_token)
    raise Deferred()


@registry.tool(effect="read")
def book(seat: str) -> dict:
    return {"map": Image(picture(), "image/png"), "ticket": File(pdf(1), "ticket.pdf")}


@registry.tool(effect="read")
def slides(first: int) -> list[Image]:
    return [Image(picture(width), "image/png") for width in range(first, first + 15)]
