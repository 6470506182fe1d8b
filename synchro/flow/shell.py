"""Puts values into a line for the shell, so that each arrives unchanged whatever quotes stand around it."""

import re
from collections.abc import Sequence

from synchro.flow.net import FlowError

_VALUE = "\0"
_TOKEN = re.compile(
    r"""\\[^\0]|\$\(\(|\$\(|(?<![^\s;&|(])\#[^\n]*|<<<"""
    r"""|<<(?P<tabs>-?)[ \t]*(?P<word>(?:'[^'\0]*'|"[^"\0]*"|[^\s;&|<>()'"\0])+)|.""",
    re.DOTALL,
)
_CLOSERS = {"'": "'", '"': '"', "`": "`", "$(": ")", "(": ")", "$((": ")"}
_DOCUMENT = "<<"


def script(fixed: Sequence[str]) -> str:
    """The pieces of text with a value between each two. The values are to be the shell's arguments."""
    if any(_VALUE in each for each in fixed):
        raise FlowError("a line for the shell cannot hold a null character")
    contexts = _contexts(_VALUE.join(fixed), "")
    # Variables, since "$1" means something else inside a function and after `set` or `shift`.
    head = " ".join(f"synchro_{number}=${{{number}}}" for number in range(1, len(fixed))) + "; set --; "
    text = fixed[0]
    for number, (context, following) in enumerate(zip(contexts, fixed[1:], strict=True), 1):
        value = f"${{synchro_{number}}}"
        if context == "$((":  # bash would run the commands in a subscript
            head += f'case {value} in ""|*[!0-9+-]*) echo "not a whole number: {value}" >&2; exit 2;; esac; '
        if context != "'" and re.search(r"(?<![$\\])(\\\\)*[$\\]\Z", text):
            text = f"{text[:-1]}\\{text[-1]}"  # or it would take hold of what follows
        text += {"'": f"'\"{value}\"'", '"': value, _DOCUMENT: value, "$((": value}.get(context, f'"{value}"')
        text += following
    return head + text


def _contexts(text: str, outermost: str) -> list[str]:
    """For each value, what has opened the innermost construct around it."""
    found: list[str] = []
    opened, position = [outermost], 0
    documents: list[re.Match[str]] = []
    while match := _TOKEN.match(text, position):
        token, context = match[0], opened[-1]
        is_code = context not in ("'", '"', _DOCUMENT, "$((")
        if context == "'" or (not is_code and token[0] in "#<"):
            token = token[0]
        position += len(token)
        found += [context] * token.count(_VALUE)
        if token == _CLOSERS.get(context):
            opened.pop()
        elif context == "'":
            continue
        elif token == "$((" or (token == "(" and context == "$(("):
            opened += ["$(("] * token.count("(")
        elif token in ("$(", "`") or (is_code and token in _CLOSERS):
            opened.append(token)
        elif is_code and match["word"]:
            documents.append(match)
        elif is_code and token == "\n":
            while documents:
                position = _read_document(text, position, documents.pop(0), found)
    return found


def _read_document(text: str, start: int, opening: re.Match[str], found: list[str]) -> int:
    """Adds the contexts of the values in a here-document, and returns where it ends."""
    word = re.sub(r"""['"\\]""", "", opening["word"])
    closing = re.compile("^" + "\t*" * bool(opening["tabs"]) + re.escape(word) + "$", re.MULTILINE).search(text, start)
    body = text[start : closing.start() if closing else None]
    if word == opening["word"]:
        found += _contexts(body, _DOCUMENT)
    elif _VALUE in body:
        raise FlowError(f"the shell puts no value into a here-document after {opening[0]}; write <<{word}")
    return closing.end() if closing else len(text)
