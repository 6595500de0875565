import os
import subprocess
import sys
import threading

import pytest
from builders import photo, written

import shardrec
from shardrec.threads import ahead


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    samples = [{"image": photo(70, 90, seed=i)} for i in range(40)]
    ds = written(tmp_path_factory.mktemp("ds"), {"image": shardrec.Image(codec="raw")}, samples)
    ds[0]  # This compiles the loops, which a script would otherwise say that it is doing.
    return ds.path


def run(folder, script):
    start = (
        "import gc, os, sys, threading, shardrec\nds = shardrec.open(sys.argv[1])\nloader = shardrec.Loader(ds, 2)\n"
    )
    return subprocess.run([sys.executable, "-c", start + script, folder], capture_output=True, text=True, timeout=200)


def test_results_come_in_order_and_an_error_comes_in_its_place():
    results = ahead(lambda number: 6 // number, [1, 2, 3, 0, 6], threads=3)
    assert [next(results) for _ in range(3)] == [6, 3, 2]
    with pytest.raises(ZeroDivisionError):
        next(results)


@pytest.mark.parametrize(("size", "most_taken"), [(1, 129), (30, 4), (1000, 1)])
def test_read_ahead_stops_at_its_budget_however_many_threads_there_are(size, most_taken):
    taken = []
    items = (taken.append(number) or number for number in range(500))
    results = ahead(
        lambda number: number, items, threads=64, size_of=lambda number: size, budget=100 + 100 * (size == 1)
    )
    for done, number in enumerate(results):
        assert number == done
        assert len(taken) == min(done + most_taken, 500)


def test_closing_waits_for_the_running_item_and_drops_the_waiting_ones():
    started, finished = threading.Event(), []

    def work(number):
        if number:
            started.set()
            threading.Event().wait(0.3)
        finished.append(number)

    results = ahead(work, range(9), threads=1, depth=5)
    next(results)
    started.wait()
    results.close()
    assert finished == [0, 1]


def test_the_collector_can_end_iterators_on_any_thread(folder):
    script = """
gc.set_threshold(20)
for _ in range(500):
    for source in loader, ds:
        cycle = [iter(source)]
        cycle.append(cycle)
        next(cycle[0])
del cycle
gc.collect()
"""
    result = run(folder, script)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("sys.exit(3)", 3), ("1 / 0", 1)])
def test_a_script_ends_while_it_holds_iterators(folder, ending, status):
    result = run(folder, f"held = iter(loader), iter(ds)\nlist(map(next, held))\n{ending}")
    assert result.returncode == status
    assert "shardrec" not in result.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_cannot_continue_its_parents_iterator(folder):
    script = """
batches, unused = iter(loader), iter(loader)
next(batches), next(unused)
if not (child := os.fork()):
    try:
        next(batches)
    except shardrec.UsageError as error:
        print(error)
    sys.exit(len(list(shardrec.Loader(ds, 2))))
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), len(list(batches)))
"""
    output = run(folder, script).stdout
    assert "started before a fork" in output
    assert output.endswith("20 19\n")
