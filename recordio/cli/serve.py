"""`recordio serve`."""

from typing import Any

import click

from recordio import limits
from recordio.cli.output import say

_FILE = click.Path(exists=True, dir_okay=False)


@click.command(short_help="Serve a folder's datasets as batches, with a page to browse them.")
@click.argument("folder", type=click.Path(exists=True, file_okay=False))
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but loopback needs a token.")
@click.option(
    "--port",
    default=8000,
    type=click.IntRange(0, 65535),
    metavar="N",
    help="0 takes a free one.  [default: 8000]",
)
@click.option("--token", help="What clients must show. Prefer RECORDIO_TOKEN, which `ps` does not reveal.")
@click.option(
    "--allow-host",
    "allowed_hosts",
    multiple=True,
    metavar="NAME",
    help="A name that clients call this server by.",
)
@click.option("--tls-cert", "certificate", type=_FILE, help="Serve HTTPS with this PEM certificate chain.")
@click.option("--tls-key", "key", type=_FILE, help="Its private key, unless that is in the same file.")
@click.option(
    "--threads", type=click.IntRange(1), metavar="N", help="Never changes a batch.  [default: all cores]"
)
@click.option(
    "--max-requests",
    default=limits.MAX_SERVED_REQUESTS,
    type=click.IntRange(1),
    metavar="N",
    help=f"With this many under way, clients are told to wait.  [default: {limits.MAX_SERVED_REQUESTS}]",
)
def serve(folder: str, **options: Any) -> None:
    """Make batches of the datasets under FOLDER for `RecordIter(NAME, service=URL)`.

    Open that URL in a browser to look through them.

    \b
    Examples:
      recordio serve data
      RECORDIO_TOKEN=... recordio serve data --host 0.0.0.0 --tls-cert cert.pem --tls-key key.pem
    """
    if options["key"] and not options["certificate"]:
        raise click.UsageError("--tls-key needs --tls-cert.")
    try:
        from recordio.service.server import run
    except ModuleNotFoundError as error:
        raise click.ClickException(str(error)) from None
    run(folder, announce=lambda url: say(f"Serving {folder} at {url}"), **options)
