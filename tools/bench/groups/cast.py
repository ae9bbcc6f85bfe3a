"""The contenders and the inputs that the rows name."""

from tools.bench.model import OURS, Count, Input, Module, Photos

make = Module(OURS, "makers")
ours = Module(OURS, "contenders.ours")
our_mx = Module(OURS, "contenders.scripts", "recordio.mx")
commands = Module(OURS, "contenders.commands", "recordio")
network = Module(OURS, "contenders.network")
pillow = Module(OURS, "contenders.pillow")
mxnet = Module("mxnet", "contenders.scripts", "mxnet")
mxnet_commands = Module("mxnet", "contenders.commands", "mxnet")
dali = Module("dali", "contenders.dali")
pytorch = Module("torch", "contenders.pytorch")
turbo = Module("torch", "contenders.turbo")
tfdata = Module("tfdata", "contenders.tfdata")
spdl = Module("torch", "contenders.spdl")
ffcv = Module("ffcv", "contenders.ffcv")
stores = Module("stores", "contenders.stores")


def images(form: str, count: int, quick: int = 128) -> Input:
    return Input(f"{form}-{count}", make.images(Photos, form, Count(count, quick)))


def raw(size: int, count: int, quick: int = 2000) -> Input:
    return Input(f"raw-{size}-{count}", make.raw(size, Count(count, quick)))


def bare(source: Input) -> Input:
    return Input(f"{source.name}-bare", make.without_manifest(source))


def tar(source: Input) -> Input:
    return Input(f"{source.name}-tar", make.tar(source), "data.tar")


def beton(source: Input) -> Input:
    return Input(f"{source.name}-beton", ffcv.convert(source), "data.beton")


FULL, S256, FACE = images("full", 4096), images("s256", 4096), images("face", 16384, 512)
# For the rows where a peer would take too long over FULL.
SHORT = images("full", 1024)
LONG = images("distinct", 16384)

HEADLINE = {
    "`train`, full-size photographs": (FULL, "train"),
    "`train`, shorter side 256": (S256, "train"),
    "`eval`, full-size photographs": (FULL, "eval"),
    "`face`, 112 x 112": (FACE, "face"),
}
