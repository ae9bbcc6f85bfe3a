"""Checks of the options that users give."""

import difflib
import functools
import inspect
import operator
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def at_least(option: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{option} is a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{option} is at least {least}, not {value}")
    return operator.index(value)


def one_of(option: str, value: Any, allowed: Any) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in allowed):
        raise ValueError(f"{option} is one of {', '.join(map(repr, allowed))}, not {value!r}")


def suggesting(
    other_names: Mapping[str, str],
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """For an `__init__`: answer an unknown keyword with the nearest one, or with ours for `other_names`."""

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        known = list(inspect.signature(function).parameters)

        @functools.wraps(function)
        def checked(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
            for name in keywords.keys() - known:
                near = difflib.get_close_matches(name, known, 1, cutoff=0.75)
                hint = other_names.get(name) or next(iter(near), None)
                owner = type(arguments[0]).__name__
                raise TypeError(f"{owner} has no option {name!r}" + (f"; use {hint}" if hint else ""))
            return function(*arguments, **keywords)

        return checked

    return decorate


def keywords_of(variables: dict[str, Any]) -> dict[str, Any]:
    """A method's arguments by name, from its `locals()`."""
    return {name: value for name, value in variables.items() if name not in ("self", "__class__")}
