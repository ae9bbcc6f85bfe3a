"""How many cores are this process's to use, on a machine that it may share with other ranks and jobs."""

import contextlib
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# How torchrun, DeepSpeed, Open MPI and MPICH say how many ranks they started on this machine.
_LOCAL_RANKS = ("LOCAL_WORLD_SIZE", "LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")


def default_threads(root: Path = Path("/")) -> int:
    """This rank's share of the cores that affinity, cgroup quotas and SLURM allow."""
    tasks = _slurm_tasks()
    ranks = next(filter(None, map(_number, _LOCAL_RANKS)), tasks if tasks > 1 else _torch_ranks())
    own = _affinity(0)
    # The launcher's cores are divided, not our own, which it may have narrowed to this rank's already.
    shared = [max(own, _affinity(os.getppid())), *_quotas(root)]
    if slurm := _number("SLURM_CPUS_PER_TASK") * tasks or _number("SLURM_CPUS_ON_NODE"):
        shared.append(slurm)
    return max(1, min(own, min(shared) // ranks))


def _number(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 0


def _torch_ranks() -> int:
    """This machine's ranks, where the launcher does not say, as with Lightning's and `mp.spawn`."""
    torch = sys.modules.get("torch")
    distributed = getattr(torch, "distributed", None)
    if distributed and distributed.is_available() and distributed.is_initialized():
        world = distributed.get_world_size()
    else:
        world = _number("WORLD_SIZE") if "LOCAL_RANK" in os.environ else 1
    if world <= 1 or os.environ.get("MASTER_ADDR", "").startswith(("127.", "localhost", "::1")):
        return max(1, world)
    # They may be on several machines, where each rank has a GPU.
    return min(world, (torch and torch.cuda.device_count()) or world)


def _affinity(pid: int) -> int:
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    try:
        return len(os.sched_getaffinity(pid))
    except OSError:  # The launcher has ended.
        return 0


def _slurm_tasks() -> int:
    """The tasks that `srun` started on this node, from a list for all nodes such as `4(x2),3`."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    node = _number("SLURM_NODEID")
    for tasks, nodes in runs:
        if (node := node - int(nodes or 1)) < 0:
            return max(1, int(tasks))
    return 1


def _quotas(root: Path) -> Iterator[int]:
    """The CPU quota of our cgroup and of each above it, in whole cores."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)  # Version 1 or 2.
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            # No quota is a missing file, "max" or -1.
            with contextlib.suppress(OSError, ValueError):
                texts = ((root / "sys/fs/cgroup" / controllers / folder / name).read_text() for name in files)
                quota, period = map(int, " ".join(texts).split())
                if quota > 0:
                    yield math.ceil(quota / period)
