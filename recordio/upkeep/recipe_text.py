"""A recipe from text such as `Resize(256), CenterCrop(224)`. It is parsed, and never run as code."""

import ast
import difflib
import inspect
from collections.abc import Callable
from typing import Any

from recordio.loading.requests import TRANSFORMS, options_from_data

_LONGEST = 1 << 13


def parse_transform(text: str, check: Callable[[dict[str, Any]], None] | None = None) -> Any:
    """`check` sees the recipe as the data that a server is sent, before any transform is made of it."""
    try:
        if len(text) > _LONGEST:
            raise ValueError(f"it has over {_LONGEST:,} characters")
        steps = _as_data(ast.parse(f"[{text.strip()}]", mode="eval").body)
        steps = steps[0] if len(steps) == 1 and isinstance(steps[0], list) else steps
        if not all(isinstance(step, dict) for step in steps):
            raise ValueError("each step is a name with its arguments in brackets, as in Resize(256)")
        if check:
            check({"transform": steps})
        return list(options_from_data({"transform": steps}).transform)
    except SyntaxError as error:
        why = error.msg
    except (TypeError, ValueError, RecursionError) as error:
        why = str(error)
    stop = "" if why.endswith((".", "?")) else "."
    raise ValueError(f"Cannot read the transform {text[:200]!r}: {why}{stop}")


def _as_data(node: ast.expr) -> Any:
    if isinstance(node, ast.List | ast.Tuple):
        return [_as_data(item) for item in node.elts]
    if isinstance(node, ast.Attribute):  # InterpolationMode.BICUBIC, torch.float32
        return node.attr.lower().replace("_", "-")
    if isinstance(node, ast.Call):
        return _step(node)
    try:
        value = ast.literal_eval(node)
    except ValueError:
        value = ...
    if not isinstance(value, int | float | str | None):
        raise ValueError(f"{ast.unparse(node)} is not a number, text in quotes, or a transform with brackets")
    return value


def _step(call: ast.Call) -> dict[str, Any]:
    name = ast.unparse(call.func).rpartition(".")[2]
    if name not in TRANSFORMS:
        close = difflib.get_close_matches(name, TRANSFORMS, 1)
        hint = f"did you mean {close[0]}?" if close else f"there are {', '.join(TRANSFORMS)}"
        raise ValueError(f"{name} is no transform; {hint}")
    named = {str(keyword.arg): _as_data(keyword.value) for keyword in call.keywords}
    try:
        given = inspect.signature(TRANSFORMS[name]).bind(*[_as_data(each) for each in call.args], **named)
    except TypeError as error:
        raise ValueError(f"{name}: {error}") from None
    return {"transform": name, **given.arguments}
