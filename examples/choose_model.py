"""The --model flag of the planner examples."""

import argparse

from planner_client.models import AnthropicMessages, OpenAIResponses


def real_model(description, *own_flags):
    """The model that the command line names, or None for the example's script. `own_flags` are more parsers."""
    parser = argparse.ArgumentParser(description=description, parents=own_flags)
    parser.add_argument(
        "--model",
        metavar="PROVIDER:NAME",
        help="openai:NAME, anthropic:NAME, or any model of pydantic-ai, such as google:NAME or ollama:NAME. "
        "Keys and base URLs come from the environment.",
    )
    chosen = parser.parse_args().model
    if chosen is None:
        print("Using a scripted model: its turns are fixed, and no LLM is called. For a real one, pass --model.\n")
        return None
    provider, _, name = chosen.partition(":")
    if not name:
        parser.error("--model takes PROVIDER:NAME, as in openai:NAME")
    try:
        if provider == "openai":
            from openai import OpenAI

            return OpenAIResponses(OpenAI(), name)
        if provider == "anthropic":
            from anthropic import Anthropic

            return AnthropicMessages(Anthropic(), name)
        from pydantic_ai.models import infer_model

        return infer_model(chosen)
    except ImportError as error:
        parser.error(f"this needs the provider's SDK, and pydantic-ai for any but OpenAI and Anthropic: {error}")
    except Exception as error:  # no key, or no such provider
        parser.error(str(error))
