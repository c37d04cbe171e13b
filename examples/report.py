"""Searches a folder of documents by meaning, in an embedded LanceDB, and writes a report.

It needs the `vectors` extra. The first run downloads a 23 MB embedding model from the Hugging Face hub.
"""

import argparse
import json
import re
import tempfile
import textwrap
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import lancedb
import numpy
import onnxruntime
from choose_model import real_model
from huggingface_hub import hf_hub_download
from pydantic import Field
from tokenizers import Tokenizer, Truncation

from executor_pool import Context, Registry, toolkit
from executor_pool.testing import LocalPool
from planner_client import Agent, Reply, ToolCall
from planner_client.models import Scripted

EMBEDDING_MODEL = "Xenova/all-MiniLM-L6-v2"  # sentence-transformers/all-MiniLM-L6-v2 as ONNX; it reads English
MOST_TOKENS, PASSAGE_CHARS = 256, 700


class Embedder:
    def __init__(self):
        self._tokenizer = Tokenizer.from_file(hf_hub_download(EMBEDDING_MODEL, "tokenizer.json")).compile()
        self._model = onnxruntime.InferenceSession(hf_hub_download(EMBEDDING_MODEL, "onnx/model_quantized.onnx"))

    def __call__(self, text):
        tokens = self._tokenizer.encode(text, padding=None, truncation=Truncation(MOST_TOKENS))
        ids = numpy.array([tokens.ids], dtype=numpy.int64)
        inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        return self._model.run(None, inputs)[0][0].mean(axis=0)


def passages_in(folder):
    """The paragraphs of the Markdown and text files. A heading goes with the paragraph under it."""
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in (".md", ".txt") and path.is_file():
            try:
                text = path.read_text("utf-8-sig")
            except UnicodeDecodeError:
                raise SystemExit(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
            for paragraph in re.split(r"\n\s*\n", re.sub(r"(?m)^#+ (.*)\n\s*", r"\1: ", text)):
                for passage in textwrap.wrap(paragraph, PASSAGE_CHARS):
                    yield {"file": path.relative_to(folder).as_posix(), "text": passage}


def make_registry(documents, reports):
    passages = list(passages_in(documents))
    if not passages:
        raise SystemExit(f"{documents} is no folder with text in .md or .txt files.")

    @contextmanager
    def lifespan():
        embed = Embedder()
        with tempfile.TemporaryDirectory() as folder:
            rows = [{**passage, "vector": embed(passage["text"])} for passage in passages]
            yield embed, lancedb.connect(folder).create_table("passages", rows)

    registry = Registry(lifespan=lifespan)

    @registry.tool(effect="read", concurrency=2)
    def search_documents(ctx: Context, query: str, limit: Annotated[int, Field(ge=1, le=20)] = 3) -> list[dict]:
        """Find the passages that are closest in meaning to the query, the closest first."""
        embed, table = ctx.state
        hits = table.search(embed(query)).distance_type("cosine").limit(limit).to_list()
        return [
            {"file": hit["file"], "text": hit["text"], "similarity": round(1 - hit["_distance"], 2)} for hit in hits
        ]

    reports.mkdir(parents=True, exist_ok=True)
    toolkit.read_file(registry, documents)
    toolkit.write_file(registry, reports)
    return registry


def search(prompt):
    return Reply("I'll search the documents.", [ToolCall("search_documents", {"query": prompt.messages[0].text})])


def write(prompt):
    hits = json.loads(prompt.messages[-1].text)["output"]
    quotes = "".join("\n## {file} (similarity {similarity})\n\n> {text}\n".format(**hit) for hit in hits)
    report = {"path": "report.md", "content": f"# {prompt.messages[0].text}\n{quotes}", "overwrite": True}
    return Reply("I'll quote the closest passages.", [ToolCall("write_file", report)])


def tell(prompt):
    reply = json.loads(prompt.messages[-1].text)
    return "I wrote report.md." if reply["status"] == "succeeded" else reply["error"]["message"]


if __name__ == "__main__":
    flags = argparse.ArgumentParser(add_help=False)
    flags.add_argument("--question", default="What happens to a call when its worker crashes?")
    flags.add_argument("--documents", type=Path, default=Path(__file__).parents[1] / "docs", help="Default: the docs.")
    flags.add_argument("--reports", type=Path, default=Path("reports"), help="Where to write. Default: reports.")
    model, given = real_model(__doc__, flags), flags.parse_known_args()[0]
    instructions = "Answer from the documents. Write the answer, with its sources, to report.md."
    agent = Agent(model or Scripted(search, write, tell), instructions)
    with LocalPool(make_registry(given.documents, given.reports)) as pool:
        state = pool.sync_client().run("report").start(agent, given.question, trace=print)
    print(f"\n{state.stop} after {state.turns} turns: {state.answer} See {given.reports.resolve()}")
