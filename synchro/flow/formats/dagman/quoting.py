"""HTCondor's two ways to write arguments and environments: plain, and between double quotes."""

import re

from synchro.flow.formats.source import Where, quoted

_BLANK = " \t\r\n"
_WORD = re.compile(f"(?:'[^']*+'|[^'{_BLANK}]++)++|'")


def arguments(text: str, where: Where) -> list[str]:
    if text.startswith('"'):
        return _new_syntax(text, where)
    if re.search(r'(?<!\\)"', text):
        raise where.error(r"write a double quote as \" here, or put all of the arguments between double quotes")
    return re.findall(f"[^{_BLANK}]+", text.replace('\\"', '"'))


def environment(text: str, where: Where) -> dict[str, str]:
    entries = _new_syntax(text, where) if text.startswith('"') else [part.lstrip() for part in text.split(";")]
    variables = {}
    for entry in filter(None, entries):
        name, equals, variables[name] = entry.partition("=")
        if not name or not equals:
            raise where.error(f"{quoted(entry)} must have the form NAME=value")
    return variables


def _new_syntax(text: str, where: Where) -> list[str]:
    """Single quotes keep blanks together, and either kind of quote is doubled to stand for itself."""
    if not re.fullmatch(r'"(?:[^"]++|"")*+"', text):
        raise where.error(f'{quoted(text)} must end at its closing double quote; write one inside it as ""')
    words = _WORD.findall(text[1:-1].replace('""', '"'))
    if "'" in words:
        raise where.error(f"a single quote in {quoted(text)} is not closed")
    return [re.sub(r"'((?:[^']|'')*+)'", lambda match: match[1].replace("''", "'"), word) for word in words]
