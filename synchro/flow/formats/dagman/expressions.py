"""Evaluates the ClassAd expressions that submit descriptions use for sizes, counts and exit policies."""

import math
import operator
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from synchro.flow.formats.source import Where, quoted

_TOKEN = re.compile(r'(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|"(?:[^"\\]|\\.)*"|[\w.]+|=[?!]=|[=!<>]=|&&|\|\||\?:|\S')
_CONSTANTS = {"true": True, "false": False, "undefined": None}
_LEVELS = ["?:", "||", "&&", "== != =?= =!= is isnt", "< <= > >=", "+ -", "* / %"]
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}


def _divide(a: Any, b: Any) -> Any:
    """Whole numbers divide as in C."""
    if isinstance(a, int) and isinstance(b, int):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    return a / b


# These are undefined as soon as one argument is.
_STRICT: dict[str, Callable[..., Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "+": lambda a, b: +a + b,
    "-": operator.sub,
    "*": lambda a, b: +a * +b,  # the signs refuse text, which Python would repeat
    "/": _divide,
    "%": lambda a, b: a - b * _divide(a, b),
}
_UNARY: dict[str, Callable[..., Any]] = {"!": operator.not_, "-": operator.neg, "+": operator.pos}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "int": lambda value: int(float(value)),
    "real": float,
    "string": str,
    "floor": math.floor,
    "ceiling": math.ceil,
    "round": round,
    "pow": lambda a, b: type(a + b if b >= 0 else 0.0)(math.pow(a, b)),
    "max": lambda values: max((value for value in values if value is not None), default=None),
    "min": lambda values: min((value for value in values if value is not None), default=None),
    "member": lambda value, values: value in values,
    "strcat": lambda *values: "".join(map(str, values)),
    "time": lambda: int(time.time()),
}


def evaluate(text: str, attribute: Callable[[str], Any], where: Where) -> Any:
    """`attribute` gives a value by its lower-case name. None stands for undefined."""
    try:
        parser = _Parser(text, attribute)
        value = parser.conditional()
        parser.expect("")
        if isinstance(value, Exception):
            raise value
    except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
        cause = f": {error}" if type(error) is ValueError else ""
        raise where.error(f"cannot evaluate {quoted(text)}{cause}") from None
    return value


def holds(text: str, attributes: Mapping[str, Any], where: Where) -> bool | None:
    value = evaluate(text, attributes.get, where)
    return None if value is None else bool(value)


def _apply(function: Callable[..., Any], *values: Any) -> Any:
    """An error is a value, as in ClassAds, so that one in a branch that is not taken does no harm."""
    for value in values:
        if isinstance(value, Exception):
            return value
    try:
        return None if None in values else function(*values)
    except (ValueError, TypeError, ArithmeticError) as error:
        return error


def _binary(symbol: str, a: Any, b: Any) -> Any:
    if symbol == "?:":
        return b if a is None else a
    if symbol in ("||", "&&"):
        decisive = symbol == "||"
        for side in (a, b):
            if isinstance(side, Exception):
                return side
            if side is not None and bool(side) is decisive:
                return decisive
        return None if a is None or b is None else not decisive
    if symbol not in _STRICT:
        return (type(a) is type(b) and a == b) == (symbol in ("=?=", "is"))
    return _apply(_STRICT[symbol], *(side.lower() if isinstance(side, str) else side for side in (a, b)))


class _Parser:
    def __init__(self, text: str, attribute: Callable[[str], Any]) -> None:
        self._tokens = ["", *reversed(_TOKEN.findall(text))]
        self._attribute = attribute

    def _took(self, token: str) -> bool:
        if found := self._tokens[-1] == token:
            self._tokens.pop()
        return found

    def expect(self, token: str) -> None:
        if not self._took(token):
            raise ValueError(f"{quoted(self._tokens[-1])} is out of place" if self._tokens[-1] else "it ends too soon")

    def conditional(self) -> Any:
        value = self._operation(0)
        if not self._took("?"):
            return value
        then = self.conditional()
        self.expect(":")
        return _choose(value, then, self.conditional())

    def _operation(self, level: int) -> Any:
        value = self._operand()
        while _PRECEDENCE.get(self._tokens[-1].lower(), -1) >= level:
            symbol = self._tokens.pop().lower()
            value = _binary(symbol, value, self._operation(_PRECEDENCE[symbol] + 1))
        return value

    def _list(self, end: str) -> list[Any]:
        values: list[Any] = []
        while not self._took(end):
            if values:
                self.expect(",")
            values.append(self.conditional())
        return values

    def _operand(self) -> Any:
        if not (token := self._tokens.pop()):
            raise ValueError("it ends too soon")
        if token in _UNARY:
            return _apply(_UNARY[token], self._operand())
        if token == "(":
            value = self.conditional()
            self.expect(")")
            return value
        if token == "{":
            values = self._list("}")
            return next((each for each in values if isinstance(each, Exception)), values)
        if token[0] == '"' and len(token) > 1:
            return re.sub(r'\\(["\\])', r"\1", token[1:-1])
        if token[0] in "0123456789.":
            return int(token) if token.isdigit() else float(token)
        if not (token[0].isalpha() or token[0] == "_"):
            raise ValueError(f"{quoted(token)} is out of place")
        name = token.lower()
        if self._took("("):
            return _call(name, self._list(")"))
        return _CONSTANTS[name] if name in _CONSTANTS else self._attribute(name.removeprefix("my."))


def _choose(condition: Any, then: Any, otherwise: Any) -> Any:
    return _apply(lambda holds: then if holds else otherwise, condition)


def _call(name: str, values: list[Any]) -> Any:
    if name == "ifthenelse":
        return _choose(*values)
    if name == "isundefined":
        return values == [None]
    if name not in _FUNCTIONS:
        raise ValueError(f"the function {quoted(name)} is not supported")
    return _apply(_FUNCTIONS[name], *values)
