"""What Windows' shells leave undone in a command's arguments, or do to them by surprise."""

import os
import sys

_IS_WINDOWS = os.name == "nt"


def typed_arguments() -> list[str]:
    """The arguments as they were meant. Raises ValueError if the shell has garbled them."""
    if not _IS_WINDOWS:
        return sys.argv[1:]
    for word in sys.argv[1:]:
        # PowerShell completes a folder as '.\My Data\', and passes that on as ".\My Data\".
        if word.count('"') % 2:
            folder = word.partition('"')[0]
            raise ValueError(
                f"Windows takes a backslash before a closing quote for an escape. Leave it out after {folder}"
            )
    return [os.path.expanduser(word) if word[:2] in ("~", "~/", "~\\") else word for word in sys.argv[1:]]
