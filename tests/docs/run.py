"""Runs a page's examples in order, in the current folder: `python -m tests.docs.run PAGE [OLD NEW]...`.

| Block | What happens |
|---|---|
| `python` | It runs, and sees the names that earlier blocks left |
| `diff` | The same, without its `-` lines |
| `sh` | Each line runs: one of PROGRAMS, `export` or `cd`. Globs are the only shell syntax |

A comment on the line above a block changes that. Any other block is an error.

| Comment | Meaning |
|---|---|
| `<!-- not run: REASON -->` | For installing, a program's output and the like |
| `<!-- not run `pip`: REASON -->` | The same, for only that program's lines |
| `<!-- file: NAME -->` | The block is saved under that name, for a later one to use |
| `<!-- background: TEXT -->` | The command is left running until the page ends, once it has printed TEXT |
| `<!-- run: last column -->` | Above a table: the code in each row's last cell runs, with recordio's names |
| `<!-- needs: FIXTURE ... -->` | See tests/docs/fixtures.py |

Each OLD in the page is first replaced by its NEW.
"""

import glob
import os
import re
import shlex
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

from tests.docs.markdown import examples

PROGRAMS = {
    "python": [],
    "recordio": ["-m", "recordio"],
    "im2rec": ["-c", "from recordio.cli.im2rec import main; main()"],
    "torchrun": ["-m", "torch.distributed.run"],
}


def commands(example):
    lines = [shlex.split(line, comments=True) for line in example.code.replace("\\\n", "").splitlines()]
    return [words for words in lines if words and f"not run `{words[0]}`" not in example.marks]


def fault(example):
    """Why an example can be neither run nor passed over, if that is so."""
    if example.marks.keys() & {"not run", "file"} or example.language in ("python", "diff"):
        return None if example.code.strip() else "There is no code"
    if example.language != "sh":
        return f"A `{example.language}` block cannot be run"
    unknown = {words[0] for words in commands(example)} - {*PROGRAMS, "export", "cd"}
    return f"{sorted(unknown)} cannot be run" if unknown else None


def start(command, ready, running):
    process = running.enter_context(
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8")
    )
    running.callback(process.terminate)
    if not any(ready in line for line in process.stdout):
        raise RuntimeError(f"{command} ended without printing {ready!r}")
    threading.Thread(target=process.stdout.read, daemon=True).start()  # A full pipe would stop it.


def shell(example, running):
    for program, *words in commands(example):
        if program == "export":
            os.environ.update(word.split("=", 1) for word in words)
        elif program == "cd":
            os.chdir(*words)
        else:
            expanded = [name for word in words for name in sorted(glob.glob(word)) or [word]]
            command = [sys.executable, *PROGRAMS[program], *expanded]
            if "background" in example.marks:
                start(command, example.marks["background"], running)
            else:
                subprocess.run(command, check=True)


def main(page, *replacements):
    text, names = Path(page).read_text(encoding="utf-8"), {"__name__": "__main__"}
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        text = text.replace(old, new)
    with ExitStack() as running:
        for example in examples(text):
            code = example.code
            if "not run" in example.marks:
                continue
            print(f"--- line {example.line}", flush=True)
            if "file" in example.marks:
                Path(example.marks["file"]).write_text(code, encoding="utf-8")
            elif example.language == "sh":
                shell(example, running)
            elif "run" in example.marks:
                # A table may come before the imports. It leaves no names, which could hide a missing one.
                exec(f"from recordio import *\n{code}", dict(names))
            else:
                if example.language == "diff":
                    code = re.sub(r"(?m)^(-.*|.)", "", code)
                # The blank lines make a traceback name the page's own lines.
                exec(compile("\n" * example.line + code, page, "exec"), names)


if __name__ == "__main__":
    main(*sys.argv[1:])
