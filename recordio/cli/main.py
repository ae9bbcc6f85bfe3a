"""The `recordio` command. Exit 0 when all is well, 1 for bad data and 2 for bad usage."""

import warnings
from importlib import import_module
from typing import Any

import click

from recordio.cli.output import explain, say, say_notes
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
    def main(self, *arguments: Any, **options: Any) -> Any:
        # A pattern is one dataset, which the commands expand for themselves.
        return super().main(*arguments, windows_expand_args=False, **options)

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
    """Pack, inspect, mend and combine RecordIO datasets."""
