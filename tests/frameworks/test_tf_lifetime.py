"""However a tf.data iterator ends, the process carries on or exits. Each script has a process of its own."""

import os
import signal
import subprocess
import sys
import threading

import pytest
from framework_data import PATIENCE, numbered


@pytest.fixture(scope="module")
def thirteen(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("thirteen"), 13)


PRELUDE = """
import atexit, gc, os, signal, sys, threading, time
import tensorflow as tf

def process_state():
    return list(gc.callbacks), gc.get_threshold(), threading.active_count(), set(vars(tf.data.Iterator))

before = process_state()
import shardrec, shardrec.tf
assert process_state() == before
ds, read = shardrec.open(sys.argv[1]), []

def slowly(sample, rng):
    read.append(sample["key"])
    time.sleep(0.02)
    return sample
"""

COLLECTING = """
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
gc.disable()

def abandon(make_dataset):
    abandoned, collected = threading.Event(), threading.Event()
    armed = []

    def collect(sample, rng):
        if armed and int(sample["number"]) == armed[0]:
            abandoned.wait()
            gc.collect()
            collected.set()
        return sample

    data, number = make_dataset(collect)
    armed.append(number)
    cycle = [iter(data)]
    next(cycle[0])
    cycle.append(cycle)
    time.sleep(0.5)  # The read-ahead reaches that sample.
    del cycle, data
    abandoned.set()
    print(collected.wait(60), flush=True)

abandon(lambda collect: (shardrec.tf.dataset(ds, 1, map=collect), 1))
abandon(lambda collect: (shardrec.tf.dataset(ds, 2, map=collect, threads=8).repeat().prefetch(4), 7))
distribute = strategy.distribute_datasets_from_function
abandon(lambda collect: (distribute(shardrec.tf.input_fn(ds, 2, x="image", map=collect)), 3))

gc.enable()
gc.set_threshold(20, 2, 2)
data = shardrec.tf.dataset(ds, 1, repeat=True).prefetch(2)
for _ in range(100):
    cycle = [iter(data)]
    cycle.append(cycle)
    next(cycle[0])
assert gc.callbacks == before[0]

unfinished = iter(shardrec.tf.dataset(ds, 2, repeat=True, map=slowly, prefetch=1000).prefetch(1000))
next(unfinished)
raise ValueError("the end")
"""


def test_collecting_an_abandoned_iterator_or_raising_with_a_live_one_never_hangs(thirteen):
    command = [sys.executable, "-c", PRELUDE + COLLECTING, thirteen.path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (result.returncode, result.stdout.split()) == (1, ["True"] * 3), result.stderr
    assert "ValueError: the end" in result.stderr.splitlines()[-1]


LEAVING = """
def assert_stopped():
    count = len(read)
    time.sleep(0.3)
    assert len(read) == count and len(sys._current_frames()) == 1

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
data = shardrec.tf.dataset(ds, 2, repeat=True, map=slowly, prefetch=1000)
for batch in data:
    break
assert_stopped()
try:
    for batch in data:
        print("ready", flush=True)
        time.sleep(600)  # A training step. TensorFlow itself can lose a signal that arrives inside next().
except KeyboardInterrupt:
    print("interrupted", flush=True)
assert_stopped()

held, cycle = iter(data), [iter(data.prefetch(1))]
cycle.append(cycle)
next(held), next(cycle[0])
del cycle
if not os.fork():
    try:
        next(held)
    except shardrec.UsageError as error:
        print(error.cause, flush=True)
    del held
    gc.collect()
    sys.exit(3)
print(os.waitstatus_to_exitcode(os.wait()[1]), next(held)["number"].numpy())
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_break_ctrl_c_fork_and_exit_are_clean_in_an_endless_run(thirteen):
    command = [sys.executable, "-c", PRELUDE + LEAVING, thirteen.path]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)
    watchdog = threading.Timer(PATIENCE, os.killpg, [process.pid, signal.SIGKILL])
    watchdog.start()
    with process:
        first = process.stdout.readline()
        process.send_signal(signal.SIGINT)
        rest = process.stdout.read().splitlines()
    watchdog.cancel()
    refusal = "this iterator was started before a fork, and its threads are the parent's."
    assert (first, rest, process.returncode) == ("ready\n", ["interrupted", refusal, "3 [2 3]"], 0)
