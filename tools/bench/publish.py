"""Writes the figures into the docs. results.json keeps them, so that one group can be measured again."""

import json
import os
import platform
import re
from dataclasses import asdict
from datetime import date
from pathlib import Path

import click

from tools.bench import timing
from tools.bench.chart import chart
from tools.bench.groups import GROUPS
from tools.bench.model import IMAGES
from tools.bench.results import Result, multiple, number, worst_first
from tools.bench.tables import results_table, table


def publish(root: Path, measured: dict[str, list[Result]], photographs: int) -> None:
    saved = root / "tools" / "bench" / "results.json"
    runs = json.loads(saved.read_text()) if saved.exists() else {}
    setting = f"Measured on {date.today()} with {photographs:,} photographs, on {_hardware()}."
    runs |= {name: {"setting": setting, "rows": list(map(asdict, rows))} for name, rows in measured.items()}
    runs = {name: runs[name] for name in GROUPS if name in runs}
    saved.write_text(json.dumps(runs, indent=1, ensure_ascii=False) + "\n")
    results = {name: [Result(**row) for row in run["rows"]] for name, run in runs.items()}

    sections = [_section(name, results[name], runs[name]["setting"]) for name in results]
    everything = [result for rows in results.values() for result in rows]
    _fill(root / "docs" / "benchmarks.md", "results", "\n\n".join([_standing(everything), *sections]))
    if headline := _headline_rows(results.get("headline", [])):
        (root / "docs" / "benchmarks.svg").write_text(chart(headline))
        _fill(root / "README.md", "headline", _headline(headline, runs["headline"]["setting"]))


def _hardware() -> str:
    model = re.search(r"model name\s*: (.*)", processor := Path("/proc/cpuinfo").read_text())
    known = {" avx512bw": " (AVX-512)", " avx2": " (AVX2)", " asimd": " (NEON)"}
    vectors = next((name for flag, name in known.items() if flag in processor), "")
    cores = min(timing.THREADS, len(os.sched_getaffinity(0)))
    memory = timing.memory("MemTotal", "/proc/meminfo") / 2**30
    return (
        f"{cores} cores of {model[1] if model else platform.machine()}{vectors} with {memory:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()}"
    )


def _standing(results: list[Result]) -> str:
    short = [result for result in worst_first(results) if result.verdict not in ("met", "")]
    return f"## Targets that are not met\n\n{results_table(short) if short else 'None.'}"


def _section(name: str, results: list[Result], setting: str) -> str:
    group = GROUPS[name]
    parts = [f"## {group.title}", group.text.strip(), results_table(results, others=True)]
    if name == "headline" and _headline_rows(results):
        parts.insert(2, "![Images a second for recordio and each peer](benchmarks.svg)")
    if group.appendix and not any(isinstance(result.ours, str) for result in results):
        parts.append(group.appendix({result.name: result.ours for result in results}))
    return "\n\n".join([*parts, f"`--only {name}`. {setting}"])


def _headline_rows(results: list[Result]) -> list[Result]:
    return [result for result in results if result.unit == IMAGES.label and result.ratio]


def _headline(results: list[Result], setting: str) -> str:
    rows = [
        [row.name, number(row.ours), f"{row.ranked[0][0]}: {number(row.ranked[0][1])}", multiple(row.ratio)]
        for row in results
    ]
    absent = sorted({name for result in results for name in result.gaps})
    return "\n\n".join(
        [
            "![Images a second for recordio and each peer](docs/benchmarks.svg)",
            table(["Workload", "recordio, images/s", "Fastest peer", "Ratio"], rows),
            setting
            + (f" Not measured: {', '.join(absent)}." if absent else "")
            + " [Benchmarks](docs/benchmarks.md) has the method and every other figure.",
        ]
    )


def _fill(path: Path, marker: str, text: str) -> None:
    opening, closing = f"<!-- {marker} -->", f"<!-- /{marker} -->"
    before, _, rest = path.read_text().partition(opening)
    if closing not in rest:
        raise click.ClickException(f"{path} needs the lines {opening} and {closing}")
    path.write_text(f"{before}{opening}\n{text}\n{rest[rest.index(closing) :]}")
