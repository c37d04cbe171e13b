"""MkDocs hook: makes the README the site's first page, adds reference/, and copies in other files that pages link to.

Pages thus keep the relative links that work in a clone. A link to a missing file is left for MkDocs to report.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
LINK = re.compile(r"(?<=\]\()(?!https?:)[^)#\s]+")


def in_repository(link: str, page: str) -> str:
    return posixpath.normpath(link if page == "index.md" else f"docs/{link}")


def in_site(path: str) -> str:
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    if path.startswith("reference/"):
        return path
    return "index.md" if path == "README.md" else f"source/{path}.txt"  # as text, so that a browser shows it


def on_files(files: Files, config: MkDocsConfig) -> Files:
    files.append(File.generated(config, "index.md", abs_src_path=str(ROOT / "README.md")))
    for page in ROOT.glob("reference/*.md"):
        files.append(File.generated(config, f"reference/{page.name}", abs_src_path=str(page)))
    pages = files.documentation_pages()
    for path in {in_repository(link, page.src_uri) for page in pages for link in LINK.findall(page.content_string)}:
        if in_site(path).startswith("source/") and (ROOT / path).is_file():
            files.append(File.generated(config, in_site(path), abs_src_path=str(ROOT / path)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    return LINK.sub(lambda link: in_site(in_repository(link[0], page.file.src_uri)), markdown)
