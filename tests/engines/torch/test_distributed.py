"""Joining and leaving a process group. The ranks run this file, and assert for themselves."""

import faulthandler
import time
from datetime import timedelta
from pathlib import Path
from subprocess import PIPE

import pytest
import torch
import torch.distributed as dist

from neuralcf.engines.torchrun import process_group

from .test_trainer import torchrun

THREADS = Path("/proc/self/task")


@pytest.mark.skipif(not THREADS.exists(), reason="finds the threads in /proc")
def test_ranks_join_and_leave_cleanly():
    process = torchrun(__name__, cwd=Path(__file__).parents[3], stdout=PIPE, stderr=PIPE)
    out, err = process.communicate()
    assert (process.returncode, out.count("left cleanly")) == (0, 2), err


def thread_ids():
    return {path.name for path in THREADS.iterdir()}


def no_thread_that_carried_a_tensor_outlives_the_job():
    """One that did could drop its tensor while Python exits, which aborts the process."""
    with process_group(True, None) as group:
        held = dist.group.WORLD  # As PyTorch's own modules do, when an optimiser imports them.
        assert group.total(1) == 2
        during = thread_ids()
    time.sleep(0.1)  # A joined thread is listed for a moment longer.
    assert during - thread_ids()
    assert held._get_sequence_number_for_group() == 0  # It carried nothing.


def jobs_follow_one_another_whoever_is_late():
    for job in range(4):
        with process_group(True, None) as group:
            assert group.all_gather(group.rank + job) == [job, job + 1]
        assert not dist.is_initialized()
        time.sleep(0.2 * (group.rank == job % 2))


def leaving_waits_for_a_message_on_its_way():
    """The thread that carries it needs the interpreter's lock, so leaving must not hold that."""
    with pytest.raises(KeyError), process_group(True, None) as group:
        time.sleep(0.3 * group.rank)
        dist.all_reduce(torch.ones(3), group=group.group, async_op=True)
        time.sleep(0.1)
        raise KeyError


def the_callers_group_is_left_standing():
    dist.init_process_group("gloo", timeout=timedelta(hours=3))
    for _ in range(2):
        with process_group(True, None) as group:
            assert group.total(1) == 2
            assert (
                group.group._get_backend(torch.device("cpu")).options._timeout.seconds == 3 * 3600
            )
    assert dist.get_world_size() == 2
    dist.destroy_process_group()


if __name__ == "__main__":
    faulthandler.dump_traceback_later(60, exit=True)
    no_thread_that_carried_a_tensor_outlives_the_job()
    jobs_follow_one_another_whoever_is_late()
    leaving_waits_for_a_message_on_its_way()
    the_callers_group_is_left_standing()
    print("left cleanly")
