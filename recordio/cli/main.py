"""The `recordio` command. Exit 0 when all is well, 1 for bad data and 2 for bad usage."""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import click

from recordio.cli.output import explain, say, say_notes
from recordio.cli.shell import typed_arguments
from recordio.errors import RecordIOError

# Imported only when named, so that no command pays for another's dependencies.
COMMANDS = {
    "demo": "recordio.cli.demo:demo",
    "pack": "recordio.cli.pack:pack",
    "serve": "recordio.cli.serve:serve",
    "info": "recordio.cli.info:info",
    "view": "recordio.cli.view:view",
    "bench": "recordio.cli.bench:bench",
    "verify": "recordio.cli.mend:verify",
    "index": "recordio.cli.mend:index",
    "repair": "recordio.cli.mend:repair",
    "merge": "recordio.cli.combine:merge",
    "split": "recordio.cli.combine:split",
    "extract": "recordio.cli.combine:extract",
}


class _Commands(click.Group):
    def main(self, args: Sequence[str] | None = None, *more: Any, **options: Any) -> Any:
        # Left to itself on Windows, Click would expand a pattern, which here is one dataset.
        try:
            args = typed_arguments() if args is None else args
        except ValueError as error:
            say(f"Error: {error}", err=True)
            sys.exit(2)
        return super().main(args, *more, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, function = COMMANDS[cmd_name].partition(":")
        return getattr(import_module(module), function)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_: say_notes([str(message)])
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click ends quietly when `head` has seen enough.
        except (RecordIOError, OSError) as error:
            say(f"Error: {explain(error)}", err=True)
            ctx.exit(1)
        except KeyboardInterrupt:
            ctx.exit(130)  # Click's 1 would tell a script that the data is bad.
        except ValueError as error:
            raise click.UsageError(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="recordio-loader")
def main() -> None:
    """Inspect, time, pack, repair and serve datasets for training."""
