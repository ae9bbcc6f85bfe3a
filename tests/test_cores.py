import os

import pytest

from recordio.cores import default_threads

V2, V1 = "0::/pod/job\n", "5:memory:/job\n3:cpu,cpuacct:/job\n"
PER_TASK = {"SLURM_STEP_TASKS_PER_NODE": "2(x3),4", "SLURM_NODEID": "3", "SLURM_CPUS_PER_TASK": "6"}


def quota_v1(quota):
    return {"cpu,cpuacct/cpu.cfs_quota_us": f"{quota}\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("own", "launchers", "variables", "membership", "files", "expected"),
    [
        (16, 16, {}, V2, {"pod/job/cpu.max": "max 100000\n"}, 16),
        (16, 16, {"LOCAL_WORLD_SIZE": "4"}, None, {}, 4),
        (16, 16, {"LOCAL_WORLD_SIZE": "many"}, None, {}, 16),
        (2, 2, {"LOCAL_WORLD_SIZE": "8"}, None, {}, 1),
        # The launcher has given each rank its own cores, or two ranks one half of the machine.
        (16, 64, {"LOCAL_WORLD_SIZE": "4"}, None, {}, 16),
        (32, 64, {"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, None, {}, 16),
        (64, 64, {}, V2, {"pod/job/cpu.max": "250000 100000\n"}, 3),
        (64, 64, {"LOCAL_WORLD_SIZE": "2"}, V2, {"pod/cpu.max": "800000 100000\n"}, 4),
        (64, 64, {}, V1, quota_v1(400000), 4),
        (64, 64, {}, V1, quota_v1(-1), 64),
        (64, 64, {"SLURM_CPUS_ON_NODE": "10"}, None, {}, 10),
        (64, 64, PER_TASK, None, {}, 6),
        (6, 64, PER_TASK | {"LOCAL_WORLD_SIZE": "4"}, None, {}, 6),
        # Lightning does not say how many ranks are on this machine, but here they all are.
        (16, 16, {"LOCAL_RANK": "0", "WORLD_SIZE": "4", "MASTER_ADDR": "127.0.0.1"}, None, {}, 4),
        (16, 16, {"WORLD_SIZE": "4"}, None, {}, 16),
        # One task that starts torchrun.
        (32, 32, {"SLURM_CPUS_PER_TASK": "32", "LOCAL_WORLD_SIZE": "4"}, None, {}, 8),
    ],
)
def test_a_rank_takes_its_share(
    own, launchers, variables, membership, files, expected, tmp_path, monkeypatch
):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(launchers if pid else own), raising=False)
    written = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (written | {"proc/self/cgroup": membership} if membership else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert default_threads(tmp_path) == expected


def test_ranks_on_several_machines_share_with_one_for_each_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("torch").cuda, "device_count", lambda: 4)
    monkeypatch.setattr(os, "environ", {"LOCAL_RANK": "0", "WORLD_SIZE": "32", "MASTER_ADDR": "first-node"})
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    assert default_threads(tmp_path) == 16
