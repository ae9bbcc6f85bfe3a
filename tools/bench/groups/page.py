"""The browser page on a very large face set."""

from tools.bench.model import OURS, Count, Group, Input, Module, Row, Unit

page = Module(OURS, "contenders.page")
_FACES = Input("five-million-faces", page.face_set(Count(5_000_000, 5000)))
_ANSWERS = page.answers(_FACES)


def _row(name, figure, under=None):
    return Row(name, Unit("s", figure, more_is_better=False), _ANSWERS, under=under)


GROUPS = [
    Group(
        "page",
        "The page",
        """
The server's answers to the page, for a face set of 5 million samples in 300,000 classes, laid out as
InsightFace's are and with no manifest. Its images are of 8 x 8 pixels, to keep the file small. After the
counts are made, each time is the worst of five different requests.
""",
        [
            _row("Opening, and the first page", "opening"),
            _row("Counting the classes", "counting"),
            _row("A page of samples, or of one class", "page", under=1),
            _row("Searching or sorting the classes", "classes", under=1),
            _row("Finding a key", "key", under=1),
        ],
    )
]
