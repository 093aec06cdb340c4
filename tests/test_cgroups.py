"""Limits of control groups, read from fake trees of /proc and /sys."""

import math

import pytest

from neuralcf import cgroups, memory_limit
from neuralcf.engines.cpu import threads

GIB = 2**30
V1_UNLIMITED = 9223372036854771712
V2 = [("/", "", "cgroup2 cgroup2 rw,nsdelegate")]
V1 = [
    ("/", "cpuset", "cgroup cgroup rw,cpuset"),
    ("/", "cpu,cpuacct", "cgroup cgroup rw,cpu,cpuacct"),
    ("/", "memory", "cgroup cgroup rw,memory"),
    ("/", "unified", "cgroup2 cgroup2 rw"),
]
CASES = {
    "a v2 container": (
        "0::/",
        V2,
        {"cpu.max": "150000 100000", "memory.max": GIB},
        (1.5, GIB),
    ),
    "v2 without limits": (
        "0::/a",
        V2,
        {"a/cpu.max": "max 100000", "a/memory.max": "max"},
        (math.inf, math.inf),
    ),
    "systemd, with each tightest limit at another depth": (
        "0::/work.slice/train:1.service",
        V2,
        {
            "work.slice/cpu.max": "200000 100000",
            "work.slice/memory.max": 8 * GIB,
            "work.slice/train:1.service/cpu.max": "400000 100000",
            "work.slice/train:1.service/memory.max": 2 * GIB,
            "work.slice/other.service/memory.max": 1,
            "work.slice/train:1.service/child/memory.max": 1,
        },
        (2, 2 * GIB),
    ),
    "Slurm on v1": (
        "5:cpuset:/other\n4:memory:/slurm/job_7/step_0\n3:cpu,cpuacct:/slurm/job_7\n0::/",
        V1,
        {
            "memory/memory.limit_in_bytes": V1_UNLIMITED,
            "memory/slurm/job_7/memory.limit_in_bytes": 3 * GIB,
            "memory/slurm/job_7/step_0/memory.limit_in_bytes": V1_UNLIMITED,
            "cpu,cpuacct/slurm/cpu.cfs_quota_us": 150000,
            "cpu,cpuacct/slurm/cpu.cfs_period_us": 50000,
            "cpu,cpuacct/slurm/job_7/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/slurm/job_7/cpu.cfs_period_us": 100000,
            "cpu,cpuacct/other/cpu.cfs_quota_us": 1000,
            "cpu,cpuacct/other/cpu.cfs_period_us": 100000,
        },
        (3, 3 * GIB),
    ),
    "a v1 container under a limit that lies outside its mount": (
        "4:memory:/docker/abc/inner\n3:cpu:/docker/abc",
        [
            ("/docker/abc", "memory", "cgroup cgroup rw,memory"),
            ("/docker/abc", "cpu", "cgroup cgroup rw,cpu"),
            ("/docker/other", "other", "cgroup cgroup rw,memory"),
        ],
        {
            "memory/inner/memory.limit_in_bytes": V1_UNLIMITED,
            "memory/inner/memory.stat": f"cache 5\nhierarchical_memory_limit {GIB}\nrss 7",
            "other/memory.limit_in_bytes": 1,
            "cpu/cpu.cfs_quota_us": 50000,
            "cpu/cpu.cfs_period_us": 100000,
        },
        (0.5, GIB),
    ),
    "a container that names its group as the host does": (
        "0::/kubepods/pod1",
        V2,
        {"cpu.max": "100000 100000", "memory.max": GIB},
        (1, GIB),
    ),
    "a group outside the mounted one": (
        "0::/",
        [("/docker/abc", "", "cgroup2 cgroup2 rw")],
        {"memory.max": GIB},
        (math.inf, GIB),
    ),
    "files that make no sense": (
        "nonsense\n0::/a",
        V2,
        {"a/cpu.max": "5 0", "a/memory.max": "", "cpu.max": "1 2 3", "memory.max": GIB},
        (math.inf, GIB),
    ),
}


@pytest.mark.parametrize(("groups", "mounts", "files", "expected"), CASES.values(), ids=CASES)
def test_the_tightest_limit_counts(groups, mounts, files, expected, tmp_path):
    tree = tmp_path / "control groups"
    for name, value in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(f"{value}\n")
    lines = ["22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"]
    for root, folder, file_system in mounts:
        mount_point = str(tree / folder).replace(" ", r"\040")
        lines.append(f"30 22 0:26 {root} {mount_point} rw,nosuid shared:4 - {file_system}")
    (tmp_path / "mountinfo").write_text("\n".join(lines) + "\n")
    (tmp_path / "cgroup").write_text(groups + "\n")
    assert (cgroups.cpu_limit(tmp_path), cgroups.memory_limit(tmp_path)) == expected


def test_a_system_without_control_groups_has_no_limits(tmp_path):
    assert cgroups.cpu_limit(tmp_path) == cgroups.memory_limit(tmp_path) == math.inf


@pytest.mark.parametrize(("quota", "cores"), [(0.1, 1), (2.5, 3), (20, 8), (math.inf, 8)])
def test_the_quota_bounds_the_usable_cores(quota, cores, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(threads, "cpu_limit", lambda: quota)
    monkeypatch.setattr(threads, "_quota", threads._quota.__wrapped__)
    assert threads.usable_cores() == cores


def test_the_limit_bounds_the_total_memory(monkeypatch):
    monkeypatch.setattr(memory_limit, "memory_limit", lambda: 1000)
    assert memory_limit.total_memory.__wrapped__() == 1000
