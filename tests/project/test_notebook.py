"""examples/explore.ipynb, run in a real kernel."""

import sys
from pathlib import Path

import nbformat
from jupyter_client import KernelManager
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[2] / "examples"


def read():
    return nbformat.read(EXAMPLES / "explore.ipynb", as_version=4)


def test_the_notebook_is_stored_without_outputs():
    cells = [cell for cell in read().cells if cell.cell_type == "code"]
    assert cells and not any(cell.outputs or cell.execution_count for cell in cells)


def test_the_notebook_converts_filters_iterates_fixes_labels_and_merges(tmp_path, monkeypatch):
    for variable in "TMPDIR", "IPYTHONDIR", "JUPYTER_RUNTIME_DIR":
        monkeypatch.setenv(variable, str(tmp_path))
    manager = KernelManager(ip="127.0.0.1")
    manager.kernel_spec.argv[0] = sys.executable
    client = NotebookClient(read(), km=manager, timeout=300, resources={"metadata": {"path": EXAMPLES}})
    outputs = [output for cell in client.execute(cleanup_kc=True).cells for output in cell.get("outputs", ())]
    shown = [output.data for output in outputs if "data" in output]
    assert "24 samples" in next(data["text/html"] for data in shown if "text/html" in data)
    assert sum("image/png" in data for data in shown) == 5
    printed = "".join(output.get("text", "") for output in outputs)
    assert "(4, 256, 256, 3)" in printed
    assert "Fixed 3: {'day': 8, 'night': 8}" in printed
    assert "Merged: {'night': 11, 'day': 8, 'dusk': 3}" in printed
