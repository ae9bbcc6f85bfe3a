"""Telling damaged samples, which a loader may skip, from errors in users' functions, which it must not."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from recordio.workers import check_cancelled

_USERS = "_recordio_users"


class DamagedRows(Exception):
    """Some rows cannot be loaded. Whoever knows their files turns this into `CorruptRecordError`."""

    def __init__(self, reasons: dict[int, str]) -> None:
        self.reasons = reasons

    def within(self, rows: Sequence[int] | np.ndarray) -> "DamagedRows":
        """The same damage in a larger run, of which `rows` were the ones at work."""
        return DamagedRows({int(rows[at]): why for at, why in self.reasons.items()})


def each_row(function: Callable[[int], Any], rows: Sequence[int]) -> list[Any]:
    """`function` of each row, where a ValueError means that the row is damaged."""
    results, reasons = [], {}
    for row in rows:
        try:
            results.append(function(row))
        except ValueError as error:
            reasons[row] = str(error)
    if reasons:
        raise DamagedRows(reasons)
    return results


def call_users(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Marks what a user's function raises, so that trying the rows again cannot hide it."""
    check_cancelled()
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        vars(error)[_USERS] = True
        raise


def is_users(error: Exception) -> bool:
    return _USERS in vars(error)
