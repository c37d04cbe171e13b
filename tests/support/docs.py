"""The examples in a page of the docs."""

import re

from .processes import ROOT


def examples(page, language="python"):
    """The fenced blocks of a page such as "docs/limits.md", in order."""
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
