"""The --model flag of the planner examples."""

import argparse

from planner_client.models import AnthropicMessages, OpenAIChat


def real_model(description, *own_flags):
    """The model that the command line names, or None for the example's script. `own_flags` are more parsers."""
    parser = argparse.ArgumentParser(description=description, parents=own_flags)
    parser.add_argument(
        "--model",
        metavar="PROVIDER:NAME",
        help="openai:NAME or anthropic:NAME. The SDK reads its key, and any base URL, from the environment.",
    )
    chosen = parser.parse_args().model
    if chosen is None:
        print("Using a scripted model: its turns are fixed, and no LLM is called. For a real one, pass --model.\n")
        return None
    provider, _, name = chosen.partition(":")
    if provider not in ("openai", "anthropic") or not name:
        parser.error("--model takes openai:NAME or anthropic:NAME")
    try:
        if provider == "openai":
            from openai import OpenAI, OpenAIError

            try:
                return OpenAIChat(OpenAI(), name)
            except OpenAIError as error:  # no key
                parser.error(str(error))
        from anthropic import Anthropic

        return AnthropicMessages(Anthropic(), name)
    except ImportError:
        parser.error(f"this needs the provider's SDK: pip install {provider}")
