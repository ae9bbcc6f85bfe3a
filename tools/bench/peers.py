"""The peers' environments. `python -m tools.bench.peers DIR [NAME...]` installs them, under Python 3.11."""

import subprocess
import sys
import venv
from pathlib import Path
from typing import NamedTuple

import click


class Peer(NamedTuple):
    installs: list[str]  # The arguments of each `pip install`.
    preload: tuple[str, ...] = ()  # Imported once for all its rows.


PEERS = {
    # MXNet is not preloaded: after a fork it switches its OpenMP threads off.
    "mxnet": Peer(["mxnet==1.9.1 numpy==1.23.5 opencv-python-headless<4.11 pillow"]),
    "dali": Peer(["nvidia-dali-cuda120==2.4.0 numpy pillow"]),
    "torch": Peer(["torch==2.14.1 torchvision==0.29.1 turboloader==2.39.0 spdl==0.8.0"], ("torchvision",)),
    "tfdata": Peer(["tensorflow-cpu==2.22.1"], ("tensorflow",)),
    "ffcv": Peer(
        [
            "numpy<2 numba<0.61 torch==2.13.0 opencv-python-headless<4.11 pillow setuptools wheel "
            "terminaltables pytorch_pfn_extras fastargs assertpy tqdm psutil",
            "ffcv==1.0.2 --no-build-isolation --no-deps",
        ],
        ("ffcv",),
    ),
    "stores": Peer(["grain==0.2.19 array_record==0.10.0 bagz==0.3.8 datasets==5.2.0 msgpack"]),
}


def python_of(folder: Path, name: str) -> Path:
    return folder / name / "bin" / "python"


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.argument("names", nargs=-1, type=click.Choice(list(PEERS)))
def install(folder: Path, names: tuple[str, ...]) -> None:
    """Install the peers, or those named, into FOLDER: one virtual environment each.

    FFCV builds from source, and needs Debian's libturbojpeg0-dev, libopencv-dev, pkg-config and g++.
    """
    if sys.version_info[:2] != (3, 11):
        raise click.UsageError("run this with Python 3.11, the last that MXNet's NumPy supports")
    failed = []
    for name in names or PEERS:
        venv.create(folder / name, with_pip=True, symlinks=True)
        pip = [python_of(folder, name), "-m", "pip", "install"]
        if any(subprocess.run([*pip, *step.split()]).returncode for step in PEERS[name].installs):
            failed.append(name)
    if failed:
        raise click.ClickException(f"could not install {', '.join(failed)}; the others are ready")


if __name__ == "__main__":
    install()
