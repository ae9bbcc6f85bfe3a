"""The calls that differ between operating systems. `posix` says what each does, and `windows` follows it."""

import sys

if sys.platform == "win32":
    from recordio.storage.windows import *  # noqa: F403
else:
    from recordio.storage.posix import *  # noqa: F403
