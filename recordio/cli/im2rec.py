"""`im2rec`, with the arguments of MXNet's Python script and of its C++ tool."""

import argparse
import os
from collections.abc import Sequence

from recordio.cli.output import count, explain, progress_bar, report, say
from recordio.cli.shell import typed_arguments
from recordio.errors import RecordIOError
from recordio.packing import listing
from recordio.sources.lists import read_list

_SWITCHES = (
    "--list",
    "--recursive",
    "--shuffle",
    "--pass-through",
    "--center-crop",
    "--pack-label",
    "--strict",
)
_TRUTHS = {"1": True, "true": True, "0": False, "false": False}
# The C++ tool's keys, as the flags that they stand for.
_KEYS = {
    "resize": "--resize",
    "center_crop": "--center-crop",
    "color": "--color",
    "encoding": "--encoding",
    "quality": "--quality",
    "pack_label": "--pack-label",
    "unchanged": "--pass-through",
}


def main(argv: Sequence[str] | None = None) -> int:
    try:
        args = _parse(typed_arguments() if argv is None else list(argv))
    except ValueError as error:
        _parser().error(str(error))
    try:
        if not os.path.isdir(args.root):
            raise RecordIOError(f"{args.root} is not a folder.")
        if args.list:
            _write_lists(args)
        elif args.output:
            _pack(args, args.prefix, args.output)
        else:
            for path in _find_lists(args.prefix):
                _pack(args, path, path.removesuffix(".lst") + ".rec")
    except (RecordIOError, OSError, ValueError) as error:
        say(f"Error: {explain(error)}", err=True)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _write_lists(args: argparse.Namespace) -> None:
    rows, folders = listing.number_images(args.root, args.exts, args.recursive)
    # Scripts read the classes from standard output, so nothing else goes there.
    for label, folder in enumerate(folders if args.recursive else []):
        say(f"{folder} {label}")
    for ending, share in listing.deal(rows, args.shuffle, args.chunks, args.train_ratio, args.test_ratio):
        path = os.path.abspath(args.prefix) + ending
        os.makedirs(os.path.dirname(path), exist_ok=True)
        listing.write_list(path, share)
        say(f"Listed {count(len(share), 'image')} in {path}.", err=True)


def _find_lists(prefix: str) -> list[str]:
    if os.path.isdir(prefix):
        # MXNet would look only inside, and miss the data.lst that `im2rec data data --list` writes.
        inside = _lists_in(prefix, "")
        found = inside or _lists_in(*os.path.split(os.path.abspath(prefix)))
    else:
        found = _lists_in(*os.path.split(prefix))
    if not found:
        raise RecordIOError(f"No list begins with {prefix} and ends in .lst. Write one first, with --list.")
    # Reading them all first means that a fault in the last does not show hours later.
    filled = [path for path in found if sum(1 for _ in read_list(path))] if found[1:] else found
    for path in sorted(set(found) - set(filled)):
        say(f"Note: {path} has no rows, and was not packed.", err=True)
    return filled or found


def _lists_in(folder: str, start: str) -> list[str]:
    names = sorted(
        name for name in os.listdir(folder or ".") if name.startswith(start) and name.endswith(".lst")
    )
    names = [name for name in names if not name.startswith("._")]  # macOS leaves one beside each file.
    return [path for name in names if os.path.isfile(path := os.path.join(folder, name))]


def _pack(args: argparse.Namespace, path: str, output: str) -> None:
    from recordio.packing.conversion import AsMXNet, Conversion, Unchanged
    from recordio.packing.engine import DEFAULT_MEMORY_MB, Engine, Summary
    from recordio.packing.jobs import Job
    from recordio.records.names import refuse_overlap
    from recordio.sources.options import Opening
    from recordio.sources.rec.writer import Writer
    from recordio.sources.tables.opening import check_root, open_list

    refuse_overlap(output, [path])
    conversion: Conversion = Unchanged()
    if not args.pass_through:
        conversion = AsMXNet(
            args.resize,
            args.center_crop,
            args.encoding,
            args.quality,
            color=args.color,
            interpolation=args.inter_method,
        )
    opening = Opening(allow_outside=True, packing=True)
    summary = Summary(output, notes=opening.notes)
    with progress_bar(" images") as progress, Writer(output, overwrite=True) as writer:
        memory_mb = args.memory_mb or DEFAULT_MEMORY_MB
        engine = Engine(conversion, args.num_thread, not args.strict, progress, memory_mb)
        job = Job(writer, engine, opening, summary, num_parts=args.nsplit, part_index=args.part)
        check_root(path, listed := open_list(path, args.root, opening), args.root, opening, "ROOT")
        job.copy_list(listed, max_labels=None if args.pack_label else 1)
    report(summary, f"{path}: packed")


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = _parser()
    cpp = len(argv) >= 3 and not any(word.startswith("-") for word in argv)
    own = {"inter_method": 1, "nsplit": 1, "part": 0, "label_width": 1}
    flags = _from_keys(parser, argv, own) if cpp else _with_truths(argv)
    args = parser.parse_args(flags, argparse.Namespace(output=argv[2] if cpp else None, **own))
    if not (0 <= args.train_ratio <= 1 and 0 <= args.test_ratio <= 1):
        parser.error("the ratios run from 0 to 1")
    if args.train_ratio < 1 and args.train_ratio + args.test_ratio > 1 + 1e-9:
        parser.error("--train-ratio and --test-ratio add up to more than 1")
    if min(args.chunks, args.num_thread) < 1 or not 0 <= args.quality <= 100 or args.resize >= 2**16:
        parser.error("--chunks and --num-thread begin at 1, --quality ends at 100, and --resize at 65535")
    if not 0 <= args.part < args.nsplit or args.inter_method not in (0, 1, 2, 3, 4, 9, 10):
        parser.error("part runs from 0 to nsplit - 1, and inter_method is 0 to 4, 9 or 10")
    if args.memory_mb is not None and args.memory_mb < 1:
        parser.error("--memory-mb begins at 1")
    args.resize = max(args.resize, 0)
    if cpp:
        args.strict, args.center_crop = True, args.center_crop and args.resize > 0
        args.quality = 3 if args.encoding == ".png" and args.quality > 9 else args.quality
        args.output += f".part{args.part:03}" if args.nsplit > 1 else ""
    return args


def _from_keys(parser: argparse.ArgumentParser, argv: list[str], own: dict[str, int]) -> list[str]:
    flags = argv[:2]
    for key, _, value in (word.partition("=") for word in argv[3:]):
        if key in _KEYS:
            flags.append(f"{_KEYS[key]}={value}")
        elif key in own and value.isdecimal():
            own[key] = int(value)
        else:
            parser.error(f"cannot use {key}={value}: the keys are {', '.join([*_KEYS, *own])}")
    return flags


def _with_truths(argv: list[str]) -> list[str]:
    """Older versions gave each switch a value. One that has none must not take the next word for it."""
    return [
        f"{word}=1"
        if len(word) > 2 and any(name.startswith(word) for name in _SWITCHES) and after.lower() not in _TRUTHS
        else word
        for word, after in zip(argv, [*argv[1:], ""], strict=False)
    ]


def _truth(word: str) -> bool:
    if word.lower() not in _TRUTHS:
        raise argparse.ArgumentTypeError(f"{word!r} is not one of 1, 0, True and False")
    return _TRUTHS[word.lower()]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="im2rec",
        description="MXNet's packer. First, `im2rec PREFIX ROOT --list --recursive` writes PREFIX.lst. "
        "`im2rec PREFIX ROOT` then packs each PREFIX*.lst to a .rec beside it, replacing any that is there.",
        epilog="The C++ tool's form works too: im2rec LIST ROOT OUT.rec [key=value ...]. "
        "`recordio pack` does it all in one step, and keeps class names.",
    )
    parser.add_argument("prefix", metavar="PREFIX", help="how the lists' paths begin, or a folder of lists")
    parser.add_argument("root", metavar="ROOT", help="the folder of images")
    lists, packs = parser.add_argument_group("listing"), parser.add_argument_group("packing")

    def switch(group: argparse._ArgumentGroup, name: str, help: str, default: bool = False) -> None:
        group.add_argument(name, nargs="?", type=_truth, default=default, metavar="0|1", help=help)

    switch(lists, "--list", "write lists, and pack nothing")
    switch(lists, "--recursive", "look in folders too; each that holds an image gets the next label")
    lists.add_argument(
        "--exts", nargs="+", default=[".jpeg", ".jpg", ".png"], help="default: .jpeg .jpg .png"
    )
    switch(lists, "--shuffle", "shuffle the rows, always alike (the default)", default=True)
    lists.add_argument("--no-shuffle", dest="shuffle", action="store_false", help="keep the folders' order")
    lists.add_argument("--chunks", type=int, default=1, metavar="K", help="write K lists")
    lists.add_argument("--train-ratio", type=float, default=1.0, metavar="R", help="the share for _train.lst")
    lists.add_argument("--test-ratio", type=float, default=0.0, metavar="R", help="the share for _test.lst")
    switch(packs, "--pass-through", "keep the original bytes; otherwise every image is re-encoded")
    packs.add_argument("--resize", type=int, default=0, metavar="S", help="resize the shorter side to S")
    switch(packs, "--center-crop", "keep the centre square")
    packs.add_argument(
        "--color", type=int, default=1, choices=[-1, 0, 1], help="as stored, gray, or colour (1)"
    )
    packs.add_argument("--encoding", default=".jpg", choices=[".jpg", ".png"], help="default: .jpg")
    packs.add_argument("--quality", type=int, default=95, metavar="Q", help="JPEG quality (95), or PNG level")
    switch(packs, "--pack-label", "keep every label of a row, not only the first")
    packs.add_argument("--num-thread", type=int, default=1, metavar="N", help="never changes the output (1)")
    packs.add_argument("--memory-mb", type=int, metavar="N", help="for images in flight (256)")
    switch(packs, "--strict", "fail on an unreadable image; otherwise it is named and left out")
    return parser
