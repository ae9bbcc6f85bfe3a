"""Writing local files."""

import io
import os
from typing import Any


class WholeWrites(io.FileIO):
    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        done = 0
        while done < len(view):
            done += os.write(self.fileno(), view[done:])
        return done
