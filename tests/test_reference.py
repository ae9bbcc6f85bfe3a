"""The manual against the code: signatures, members, variables, flags and layers."""

import ast
import importlib.util
import inspect
import pkgutil
import re
import subprocess
import sys

import click
import pytest

import recordio
from recordio.cli.main import main as cli
from tests.support import ROOT

PAGE = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
SECTIONS = {section.partition("\n")[0]: section for section in PAGE.split("\n## ")[1:]}
SIGNATURES = [
    (title, name, parameters)
    for title, section in SECTIONS.items()
    for name, parameters in re.findall(r"`recordio\.([\w.]+)\((.*?)\)`", section)
]
NEEDS = {"accelerate": "accelerate", "jax": "jax", "ray": "ray", "service": "starlette", "torch": "torch"}
# Members for the package's other layers, and those that every Sequence has.
NOT_FOR_USERS = {
    "RecordIter": {"next_as", "schedule"},
    "DataBatch": {"form"},
    "Dataset": {"count", "index", "plan", "revision"},
    "Reader": {"count"},
    "Writer": {"write_block"},
}
_PRINT_SIGNATURES = """
import inspect, pkgutil, sys
for name in sys.argv[1:]:
    signature = inspect.signature(pkgutil.resolve_name(f"recordio.{name}"))
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    print(inspect.Signature(bare))
"""


@pytest.fixture(scope="module")
def real_parameters():
    """From another process, as Ray must not be imported here before its tests have kept it to loopback."""
    libraries = {name: NEEDS.get(name.partition(".")[0], "recordio") for _, name, _ in SIGNATURES}
    names = [name for name, library in libraries.items() if importlib.util.find_spec(library)]
    printed = subprocess.check_output([sys.executable, "-c", _PRINT_SIGNATURES, *names], cwd=ROOT, text=True)
    return {name: line[1:-1] for name, line in zip(names, printed.splitlines(), strict=True)}


def defaults(parameters):
    parsed = inspect.signature(eval(f"lambda {parameters}: None")).parameters.values()
    return {each.name: each.default for each in parsed if each.kind != each.VAR_KEYWORD}


def tabled(title):
    """The options in a section's tables, with their defaults."""
    rows = re.findall(r"^\| `([a-z_]+)` \| `([^`]+)` \|", SECTIONS[title], re.MULTILINE)
    return {name: ast.literal_eval(default) for name, default in rows}


@pytest.mark.parametrize(("title", "name", "parameters"), SIGNATURES, ids=[row[1] for row in SIGNATURES])
def test_options_and_defaults_are_those_of_the_code(title, name, parameters, real_parameters):
    if name not in real_parameters:
        pytest.skip("its extra is not installed")
    real, stated = defaults(real_parameters[name]), defaults(parameters)
    if "**options" in parameters:
        passed_on = tabled("Dataset") | tabled("RecordIter")
        stated = {key: passed_on[key] for key in passed_on.keys() & real.keys()} | tabled(title) | stated
    assert stated == real


def test_every_exported_name_is_there():
    assert [name for name in recordio.__all__ if f"`recordio.{name}" not in PAGE] == []


@pytest.mark.parametrize("name", NOT_FOR_USERS)
def test_every_member_is_there(name):
    kind = getattr(recordio, name)
    members = {each for each in [*dir(kind), *inspect.get_annotations(kind)] if not each.startswith("_")}
    assert members - set(re.findall(r"`(\w+)[`(]", SECTIONS[name])) == NOT_FOR_USERS[name]


def test_every_variable_of_ours_is_there():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "recordio").rglob("*.py"))
    ours = re.compile(r"\bRECORDIO_[A-Z_]+")
    assert set(ours.findall(SECTIONS["Environment variables"])) == set(ours.findall(source))


def test_every_flag_is_in_the_manual():
    manual = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "docs").rglob("*.md"))
    words, context = set(re.findall(r"[\w-]+", manual)), click.Context(cli)
    missing = [
        (name, option.opts)
        for name in cli.list_commands(context)
        for option in cli.get_command(context, name).params
        if isinstance(option, click.Option) and not words & set(option.opts)
    ]
    assert missing == []


def test_the_architecture_names_every_layer():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    cells = re.findall(r"^\| (.*?) \|", page.partition("## Layers")[2].partition("\n## ")[0], re.MULTILINE)
    modules = {module.name for module in pkgutil.iter_modules(recordio.__path__)} - {"__main__"}
    assert set(re.findall(r"`(\w+)/?`", " ".join(cells[1:]))) == modules
