"""Benchmark the time from an edit to its diagnostics, as a ratio to `python -c "import libcst"`.

    python benchmarks/server_latency.py

The edited file has 500 lines, in a project of 1,000 files. The target is a ratio below 1.
"""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil
from check_speed import LEAKY_EVALUATION, NON_ML_MODULE, PREAMBLE, measure_command, write_project
from lsprotocol import types
from pygls.lsp.client import LanguageClient

EDIT_COUNT = 15
LINE_COUNT = 500
FEATURE_FUNCTION = '''
def add_feature{n}(df):
    """Add a ratio of two columns."""
    total = df["a{n}"] + df["b{n}"]
    df["ratio{n}"] = df["a{n}"] / total.clip(lower=1)
    return df


df = add_feature{n}(df)
'''


def generate_script(generate_block):
    """Return a script that imports a module, reads a file and writes one."""
    text = PREAMBLE + 'from features import scale\ndf = scale(df)\ndf.to_csv("scaled.csv")\n'
    index = 0
    while text.count("\n") < LINE_COUNT:
        text += generate_block(index := index + 1)
    return text


SCRIPTS = {
    "functions": generate_script(
        lambda n: FEATURE_FUNCTION.format(n=n) + ("" if n % 10 else LEAKY_EVALUATION)
    ),
    "dense": generate_script(
        lambda n: f"df['f{n}'] = df['a'] * {n} + df['b'].abs()\n" if n % 10 else LEAKY_EVALUATION
    ),
}


def create_project(directory):
    files = {
        f"part{n // 25}/module{n}.py": NON_ML_MODULE if n % 4 else PREAMBLE + LEAKY_EVALUATION * 20
        for n in range(998)
    }
    features = "def scale(df):\n    return df - df.mean()\n"
    ignored = "".join(f"*.tmp{n}\nout{n}/\n" for n in range(40))
    return write_project(
        directory, files | {"features.py": features, "train.py": "", ".gitignore": ignored}
    )


async def benchmark_script(directory, name, other_file_count):
    client, uri = LanguageClient("benchmark", "1"), (directory / "train.py").as_uri()
    notifications = asyncio.Queue()
    client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(
        lambda params: notifications.put_nowait(params)
    )
    await client.start_io(sys.executable, "-m", "leakguard", "server")
    (process,) = psutil.Process().children()
    await client.initialize_async(
        types.InitializeParams(types.ClientCapabilities(), root_uri=directory.as_uri())
    )
    client.initialized(types.InitializedParams())

    async def measure_notification(send, params):
        """Return the seconds until the diagnostics, and the server's CPU seconds until it idles."""
        start, cpu_start = time.perf_counter(), sum(process.cpu_times()[:2])
        send(params)
        expected = uri, params.text_document.version
        while ((published := await notifications.get()).uri, published.version) != expected:
            pass
        wall_seconds = time.perf_counter() - start
        assert any(diagnostic.code == "LG201" for diagnostic in published.diagnostics)
        await client.text_document_hover_async(
            types.HoverParams(types.TextDocumentIdentifier(uri), types.Position(0, 0))
        )
        return wall_seconds, sum(process.cpu_times()[:2]) - cpu_start

    for index in range(other_file_count):
        path = directory / f"part{index}" / f"module{-(-25 * index // 4) * 4}.py"
        item = types.TextDocumentItem(path.as_uri(), "python", 0, path.read_text())
        client.text_document_did_open(types.DidOpenTextDocumentParams(item))
    item = types.TextDocumentItem(uri, "python", 0, SCRIPTS[name])
    first = await measure_notification(
        client.text_document_did_open, types.DidOpenTextDocumentParams(item)
    )
    samples = []
    for version in range(1, EDIT_COUNT + 1):
        position = types.Position(5, 0)
        change = types.TextDocumentContentChangePartial(
            types.Range(position, position), f"limit = {version}\n"
        )
        params = types.DidChangeTextDocumentParams(
            types.VersionedTextDocumentIdentifier(version, uri), [change]
        )
        edit = await measure_notification(client.text_document_did_change, params)
        baseline = measure_command([sys.executable, "-c", "import libcst"], directory)
        samples.append((*edit, *baseline[:2]))
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()
    wall, cpu, baseline_wall, baseline_cpu = map(statistics.median, zip(*samples, strict=True))
    print(
        f"{name + f', {other_file_count} other files open':<32}"
        f"{wall / baseline_wall:5.2f}x ({wall:.2f} s), by CPU {cpu / baseline_cpu:.2f}x"
        f" ({cpu:.2f} s); first check {first[1]:.1f} s CPU"
    )


def main():
    with tempfile.TemporaryDirectory() as directory:
        project = create_project(Path(directory).resolve())
        for name, other_file_count in (("functions", 0), ("dense", 0), ("functions", 10)):
            asyncio.run(benchmark_script(project, name, other_file_count))


if __name__ == "__main__":
    main()
