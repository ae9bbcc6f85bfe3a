"""Makes the inputs, and has the workers run the calls, one at a time."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from tools.bench.model import OURS, Call, Count, Input, Photos, Row
from tools.bench.peers import PEERS, python_of
from tools.bench.results import Figure, Result

ROOT = Path(__file__).parents[2]
# No library may report usage or look for updates.
_QUIET = dict.fromkeys(("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "NO_ALBUMENTATIONS_UPDATE"), "1")


class NoFigures(Exception):
    """Carries the answer of a call that was absent or failed."""


def difference(ours: dict | None, theirs: dict | None) -> str | None:
    """How a peer's epoch differs from ours by more than other crops or filters would."""
    if not ours or not theirs:
        return None
    if theirs["form"] != ours["form"]:
        return f"the form {theirs['form']}, not {ours['form']}"
    if not 0.9 <= theirs["count"] / ours["count"] <= 1.1:
        return f"a count of {theirs['count']}, not {ours['count']}"
    # Normalised images have a deviation near 1, and a few random crops can stray by a good part of that.
    tolerance = 0.12 + 1.5 / ours["count"] ** 0.5
    if not all(abs(a - b) <= tolerance for a, b in zip(ours["levels"], theirs["levels"], strict=True)):
        theirs_levels, our_levels = ([round(level, 2) for level in look["levels"]] for look in (theirs, ours))
        return f"the levels {theirs_levels}, not {our_levels}"
    return None


class Runner(ExitStack):
    def __init__(self, photos: Path, peers: Path | None, work: Path, quick: bool) -> None:
        super().__init__()
        self._photos, self._peers, self._work, self._quick = photos, peers, work, quick
        self._workers: dict[str, subprocess.Popen] = {}
        self._answers: dict[Call, dict] = {}
        work.mkdir(parents=True, exist_ok=True)
        self.log = work / "log"
        self._log = self.enter_context(self.log.open("w"))

    def result(self, row: Row) -> Result:
        peers = {name: self._figure(call, row) for name, call in row.peers.items()}
        ours = self._figure(row.ours, row)
        for name, call in row.peers.items():
            if wrong := difference(self._answers[row.ours].get("look"), self._answers[call].get("look")):
                peers[name] = f"failed: its images have {wrong}"
        return Result(row.name, row.unit.label, row.unit.more_is_better, row.times, row.under, ours, peers)

    def prepare(self, row: Row) -> None:
        """Make the inputs of those contenders that are installed. A failure shows when the row is run."""
        for call in (row.ours, *row.peers.values()):
            try:
                self._job(call)
            except NoFigures as error:
                if "failed" in error.args[0]:
                    click.echo(error.args[0]["failed"], err=True)

    def _figure(self, call: Call, row: Row) -> Figure:
        """A call that several rows share runs once."""
        if call not in self._answers:
            try:
                self._answers[call] = self._run(call.environment, self._job(call))
            except NoFigures as error:
                self._answers[call] = error.args[0]
        answer = self._answers[call]
        if "failed" in answer:
            return f"failed: {answer['failed']}"
        return answer.get("absent") or answer[row.unit.figure] * row.unit.scale

    def _python(self, environment: str) -> Path:
        if environment == OURS:
            return Path(sys.executable)
        if self._peers is None or not python_of(self._peers, environment).exists():
            raise NoFigures({"absent": "not installed"})
        return python_of(self._peers, environment)

    def _job(self, call: Call) -> dict:
        self._python(call.environment)
        return {
            "function": call.function,
            "args": [self._value(argument) for argument in call.args],
            "options": {name: self._value(value) for name, value in call.options},
            "cold": call.cold,
            "folders": [str(self._folder(each)) for each in call.args if isinstance(each, Input)],
            "scratch": str(self._work),
        }

    def _value(self, argument: Any) -> Any:
        if isinstance(argument, Input):
            return str(self._folder(argument) / argument.file)
        if isinstance(argument, Count):
            return argument.quick if self._quick else argument.full
        return str(self._photos) if argument is Photos else argument

    def _folder(self, wanted: Input) -> Path:
        folder = self._work / wanted.name
        if not folder.exists():
            job, unfinished = self._job(wanted.make), self._work / f"{wanted.name}.unfinished"
            click.echo(f"making {wanted.name}", err=True)
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            job["args"].insert(0, str(unfinished / wanted.file))
            self._run(wanted.make.environment, job)
            unfinished.rename(folder)
        return folder

    def _run(self, environment: str, job: dict) -> dict:
        if environment not in self._workers:
            preload = PEERS[environment].preload if environment in PEERS else ()
            self._workers[environment] = self.enter_context(
                subprocess.Popen(
                    [self._python(environment), "-m", "tools.bench.worker", *preload],
                    cwd=ROOT,
                    env=os.environ | {"RECORDIO_BENCH_QUICK": "1" * self._quick, **_QUIET},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._log,
                    text=True,
                )
            )
        worker = self._workers[environment]
        print(job["function"], *job["args"], job["options"], file=self._log, flush=True)
        print(json.dumps(job), file=worker.stdin, flush=True)
        if not (line := worker.stdout.readline()):
            del self._workers[environment]
            raise NoFigures({"failed": "its Python did not start"})
        answer = json.loads(line)
        if "absent" in answer or "failed" in answer:
            raise NoFigures(answer)
        return answer
