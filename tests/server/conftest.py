"""An editor that drives one `leakguard server` process through pytest-lsp."""

import asyncio
import sys
from itertools import count

import pytest
from lsprotocol import types
from pytest_lsp import ClientServerConfig, client_capabilities

from leakguard.documents.scanning import split_lines

TIMEOUT_SECONDS = 120


def create_range(start_line, start_character, end_line, end_character):
    return types.Range(
        types.Position(start_line, start_character), types.Position(end_line, end_character)
    )


class Editor:
    """Positions are in UTF-16 code units. Documents are named by their paths in `directory`."""

    def __init__(self, runner, capabilities, root_directory):
        self._runner, self._versions = runner, count(1)
        self.directory, self.texts, self._notebooks = None, {}, []
        config = ClientServerConfig([sys.executable, "-m", "leakguard", "server", "--stdio"])
        self.client = self.wait_for(config.start())
        self.client.feature(types.CLIENT_REGISTER_CAPABILITY)(lambda _: None)
        params = types.InitializeParams(capabilities, root_uri=root_directory.as_uri())
        result = self.wait_for(self.client.initialize_session(params))
        self.capabilities = result.capabilities

    def wait_for(self, awaitable):
        return self._runner.run(asyncio.wait_for(awaitable, TIMEOUT_SECONDS))

    def get_uri(self, name):
        return name if ":" in name else (self.directory / name).as_uri()

    def write_files(self, texts):
        for name, text in texts.items():
            (self.directory / name).write_text(text, encoding="utf-8")
        self.client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([]))

    def _create_item(self, name, text, language="python"):
        self.texts[uri := self.get_uri(name)] = text
        return types.TextDocumentItem(uri, language, next(self._versions), text)

    def open_file(self, name, text, language="python"):
        item = self._create_item(name, text, language)
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))

    def close_file(self, name):
        del self.texts[uri := self.get_uri(name)]
        identifier = types.TextDocumentIdentifier(uri)
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(identifier))

    def open_notebook(self, name, cells):
        """Open `cells`, a list of (language, text), and return their URIs."""
        items = [
            self._create_item(f"vscode-notebook-cell:/{name}#{n}", text, language)
            for n, (language, text) in enumerate(cells)
        ]
        kinds = {"markdown": types.NotebookCellKind.Markup}
        notebook = types.NotebookDocument(
            self.get_uri(name),
            "jupyter-notebook",
            1,
            [
                types.NotebookCell(
                    kinds.get(item.language_id, types.NotebookCellKind.Code), item.uri
                )
                for item in items
            ],
        )
        self._notebooks.append(notebook)
        self.client.notebook_document_did_open(types.DidOpenNotebookDocumentParams(notebook, items))
        return [item.uri for item in items]

    def change_notebook(self, **changes):
        identifier = types.VersionedNotebookDocumentIdentifier(
            next(self._versions), self._notebooks[-1].uri
        )
        event = types.NotebookDocumentChangeEvent(
            cells=types.NotebookDocumentCellChanges(**changes)
        )
        self.client.notebook_document_did_change(
            types.DidChangeNotebookDocumentParams(identifier, event)
        )

    def close_documents(self):
        for notebook in self._notebooks:
            cells = [types.TextDocumentIdentifier(cell.document) for cell in notebook.cells]
            self.client.notebook_document_did_close(
                types.DidCloseNotebookDocumentParams(
                    types.NotebookDocumentIdentifier(notebook.uri), cells
                )
            )
        self._notebooks.clear()
        for uri in list(self.texts):
            self.close_file(uri)

    def replace_range(self, name, target, text):
        uri = self.get_uri(name)
        units = self.texts[uri].encode("utf-16-le")
        lines = split_lines(self.texts[uri])
        start, end = (
            len("".join(lines[: position.line]).encode("utf-16-le")) + 2 * position.character
            for position in (target.start, target.end)
        )
        self.texts[uri] = units[:start].decode("utf-16-le") + text + units[end:].decode("utf-16-le")
        identifier = types.VersionedTextDocumentIdentifier(next(self._versions), uri)
        changes = [types.TextDocumentContentChangePartial(target, text)]
        if uri.startswith("vscode-notebook-cell:"):
            self.change_notebook(
                text_content=[types.NotebookDocumentCellContentChanges(identifier, changes)]
            )
        else:
            self.client.text_document_did_change(
                types.DidChangeTextDocumentParams(identifier, changes)
            )

    def replace_text(self, name, old, new):
        """Replace the first `old`, which must be within one line."""
        lines = split_lines(self.texts[self.get_uri(name)])
        index, line = next((index, line) for index, line in enumerate(lines) if old in line)
        prefix = line.partition(old)[0]
        start, end = (len(text.encode("utf-16-le")) // 2 for text in (prefix, prefix + old))
        self.replace_range(name, create_range(index, start, index, end), new)

    def get_hover(self, name, line, character):
        identifier = types.TextDocumentIdentifier(self.get_uri(name))
        params = types.HoverParams(identifier, types.Position(line, character))
        return self.wait_for(self.client.text_document_hover_async(params))

    def get_diagnostics(self, name):
        self.get_hover(name, 0, 0)  # The server answers after it has published.
        return list(self.client.diagnostics.get(self.get_uri(name), ()))

    def list_codes(self, name):
        """Return the code and the line index of each diagnostic."""
        return [(each.code, each.range.start.line) for each in self.get_diagnostics(name)]

    def get_actions(self, name, only=None):
        params = types.CodeActionParams(
            types.TextDocumentIdentifier(self.get_uri(name)),
            create_range(0, 0, 10_000, 0),
            types.CodeActionContext([], only),
        )
        return list(self.wait_for(self.client.text_document_code_action_async(params)))

    def apply_action(self, action):
        edits_by_uri = action.edit.changes or {
            change.text_document.uri: change.edits for change in action.edit.document_changes
        }
        for uri, edits in edits_by_uri.items():
            for edit in reversed(edits):
                self.replace_range(uri, edit.range, edit.new_text)


@pytest.fixture(scope="module")
def shared_editor(tmp_path_factory):
    capabilities = client_capabilities("visual-studio-code")
    capabilities.notebook_document = types.NotebookDocumentClientCapabilities(
        types.NotebookDocumentSyncClientCapabilities()
    )
    with asyncio.Runner() as runner:
        editor = Editor(runner, capabilities, tmp_path_factory.mktemp("workspace"))
        yield editor
        editor.wait_for(editor.client.shutdown_session())
        editor.wait_for(editor.client.stop())


@pytest.fixture
def editor(shared_editor, tmp_path):
    shared_editor.directory = tmp_path / "my project é"
    shared_editor.directory.mkdir()
    shared_editor.write_files({"pyproject.toml": ""})
    yield shared_editor
    shared_editor.close_documents()
    shared_editor.get_diagnostics("train.py")
    assert not any(shared_editor.client.diagnostics.values())
    assert shared_editor.client.messages == []
