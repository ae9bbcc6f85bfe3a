"""Telling the user something about files that are read correctly all the same."""

import logging

from recordio.sources.options import Opening


def notify(opening: Opening, text: str) -> None:
    """Logged, as `warnings.warn` would end a job that runs with `-W error`. `pack` prints the notes."""
    opening.notes.append(text)
    if not opening.packing:
        logging.getLogger("recordio").warning("recordio: %s", text)
