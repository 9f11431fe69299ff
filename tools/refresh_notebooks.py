"""Execute the demo and the tutorials, and write their outputs to the committed notebooks."""

import os
from pathlib import Path

import nbformat

import advt_lib as advt
from advt_lib.cli import commands, notebooks


def strip_run_details(notebook: nbformat.NotebookNode) -> None:
    """Remove the injected parameters, timings and stderr of `notebook`, and renumber its cells."""
    notebook.cells = [
        cell
        for cell in notebook.cells
        if "injected-parameters" not in cell.metadata.get("tags", [])
    ]
    notebook.metadata.pop("papermill")
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.get("tags") else {}
    code_cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for execution_count, cell in enumerate(code_cells, 1):
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        for node in (cell, *cell.outputs):
            if "execution_count" in node:
                node.execution_count = execution_count


def main() -> None:
    """Refresh every notebook but the explorer, whose widgets need a live kernel."""
    os.chdir(Path(__file__).parents[1])
    experiment = advt.Experiment()
    commands.run_notebooks([experiment.setup], {}, extensions=True)
    tutorial_paths = sorted(notebooks.get_notebook_directory().glob("tutorials/*.ipynb"))
    tutorial_names = [f"tutorials/{path.stem}" for path in tutorial_paths]
    for name in tutorial_names:
        with notebooks.start_kernel() as execute_notebook:
            execute_notebook(name, {}, experiment.output(f"{name}.ipynb"))
    for name in (*notebooks.select_notebooks((), all_extensions=True), *tutorial_names):
        notebook = nbformat.read(experiment.output(f"{name}.ipynb"), as_version=4)
        strip_run_details(notebook)
        nbformat.write(notebook, notebooks.get_notebook_path(name))


if __name__ == "__main__":
    main()
