"""Measures the CPU time that `%load_ext leakguard` adds to each cell of a 200-cell notebook.

    python benchmarks/jupyter_overhead.py [NOTEBOOK.ipynb ...]

The cells are passed to the extension's callback without being executed. The ratio compares that
with analysing the whole notebook again. Without arguments, the notebook is generated, and its first
and last leaks are then corrected.
"""

import statistics
import sys
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell
from traitlets.config import Config

from leakguard.documents import read_document
from leakguard.jupyter import load_extension
from leakguard.jupyter.execution_log import CellExecution, serialise_notebook
from leakguard.lint import Options, lint

IMPORTS = """\
import matplotlib.pyplot as plt
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.preprocessing import StandardScaler
"""
SCALING_CELL = "X = StandardScaler().fit_transform(X)"
EXPERIMENT_CELLS = [
    "df = pd.read_csv('data_{index}.csv')\ndf.head()",
    "for column in ['a', 'b', 'c']:\n    df[column].hist()\n    plt.title(column)\n    plt.show()",
    "df['ratio'] = df['a'] / df['b']\ndf = df.dropna()\nprint(df.describe())",
    "X, y = df.drop(columns='label'), df['label']",
    SCALING_CELL,
    "X_train, X_test, y_train, y_test = train_test_split(X, y, random_state={index})",
    "model = LogisticRegression(C={index} + 1)\nmodel.fit(X_train, y_train)",
    "predicted = model.predict(X_test)\nprint(accuracy_score(y_test, predicted))",
    "cross_val_score(model, X_train, y_train).mean()",
    "plt.plot(model.coef_[0])\nplt.xlabel('feature')\nplt.show()",
]


def generate_cells():
    texts = [text.format(index=index) for index in range(20) for text in EXPERIMENT_CELLS]
    return [IMPORTS + texts[0], *texts[1:]]


def measure_cell(shell, count, text, cell_id):
    result = ExecutionResult(ExecutionInfo(text, True, False, True, cell_id))
    result.execution_count = count
    start = time.process_time()
    shell.events.trigger("post_run_cell", result)
    return 1000 * (time.process_time() - start)


def measure_notebook(shell, name, texts):
    load_extension(shell)
    times = [measure_cell(shell, count, text, f"{count}") for count, text in enumerate(texts, 1)]
    notebook = serialise_notebook(
        CellExecution(number, text, None, number) for number, text in enumerate(texts, 1)
    )
    path, start = Path("whole.ipynb"), time.process_time()
    lint([path], Options(cache=False), sources={path: notebook})
    whole_time, median = 1000 * (time.process_time() - start), statistics.median(times)
    print(
        f"{name}: {len(texts)} cells, median {median:.1f} ms, maximum {max(times):.0f} ms (cell"
        f" {times.index(max(times)) + 1}); the whole notebook takes {whole_time / median:.0f}x"
        " the median"
    )


def main():
    notebooks = {
        argument: [cell.text for cell in read_document(Path(argument)).cells]
        for argument in sys.argv[1:]
    }
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.display_pub.publish = lambda *args, **kwargs: None
    with TemporaryDirectory() as directory, chdir(directory):
        for name, texts in (notebooks or {"generated": generate_cells()}).items():
            measure_notebook(shell, name, texts)
        if not notebooks:
            first_number = EXPERIMENT_CELLS.index(SCALING_CELL) + 1
            for count, number in enumerate((first_number, first_number + 190), 201):
                milliseconds = measure_cell(shell, count, "X = X.copy()", f"{number}")
                print(f"correction of cell {number}: {milliseconds:.0f} ms")


if __name__ == "__main__":
    main()
