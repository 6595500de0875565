import math
import os

import pytest

from shardrec import cpus

LAUNCHERS = "LOCAL_WORLD_SIZE", "LOCAL_RANK", "WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/pod/job", {"pod/cpu.max": "150000 100000", "pod/job/cpu.max": "max 100000"}, 1.5),
        ("5:memory:/x\n4:cpu,cpuacct:/docker/x", {"cpu/cpu.cfs_quota_us": "300", "cpu/cpu.cfs_period_us": "100"}, 3),
        ("4:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, math.inf),
    ],
)
def test_the_quota_is_the_tightest_of_the_control_groups(tmp_path, groups, files, expected):
    for name, text in (
        {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": groups}
    ).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpus.cpu_quota(tmp_path) == expected


@pytest.mark.parametrize(
    ("allowed", "quota", "environment", "expected"),
    [
        (96, math.inf, {}, 96),
        (96, 2, {}, 2),
        (96, 0.5, {}, 1),
        (96, math.inf, {"LOCAL_WORLD_SIZE": "8"}, 12),
        (16, math.inf, {"LOCAL_WORLD_SIZE": "8"}, 2),
        (96, 16, {"LOCAL_WORLD_SIZE": "8"}, 2),
        (96, math.inf, {"LOCAL_RANK": "1", "WORLD_SIZE": "4"}, 24),
        (96, math.inf, {"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, 24),
        (12, math.inf, {"SLURM_STEP_TASKS_PER_NODE": "8(x2),4"}, 12),
    ],
)
def test_a_rank_takes_its_share_of_the_container(monkeypatch, allowed, quota, environment, expected):
    monkeypatch.setattr(os, "cpu_count", lambda: 96)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(allowed), raising=False)
    monkeypatch.setattr(cpus, "cpu_quota", lambda: quota)
    for name in LAUNCHERS:
        monkeypatch.delenv(name, raising=False)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert cpus.cores() == expected
