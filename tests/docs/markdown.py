"""Reads a page of the manual: its examples, the comments that mark them, its links and its anchors."""

import re
from dataclasses import dataclass, field

from markdown_it import MarkdownIt

PARSER = MarkdownIt("commonmark").enable("table")


@dataclass
class Example:
    """A block of code, or one cell of a table. `marks` has the `<!-- mark: value -->` comments above it."""

    line: int
    language: str
    code: str
    marks: dict = field(default_factory=dict)


def examples(text):
    """Every block in order, and the last column of each table that is marked `run: last column`."""
    found, marks, tokens = [], {}, PARSER.parse(text)
    for at, token in enumerate(tokens):
        if token.type == "html_block":
            marks |= re.findall(r"<!-- ([a-z0-9 `]+): (.+?) -->", token.content)
            continue
        if token.type in ("fence", "code_block"):
            found.append(Example(token.map[0] + 1, token.info, token.content, marks))
        elif token.type == "tr_close" and tokens[at - 1].type == "td_close" and "run" in marks:
            cell = tokens[at - 2]
            code = [child.content for child in cell.children if child.type == "code_inline"]
            found.append(Example(cell.map[0], "python", "\n".join(code), marks))
        if token.level == 0 and token.type != "table_open":
            marks = {}
    return found


def links(text):
    children = [child for token in PARSER.parse(text) for child in token.children or []]
    return [child.attrs[name] for child in children for name in ("href", "src") if name in child.attrs]


def anchors(text):
    """As GitHub makes them from the headings."""
    tokens, found = PARSER.parse(text), []
    for at, token in enumerate(tokens):
        if token.type == "heading_open":
            words = "".join(child.content for child in tokens[at + 1].children)
            found.append(re.sub(r"[^\w -]", "", words).lower().replace(" ", "-"))
    return found
