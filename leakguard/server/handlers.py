"""The language server: its handlers, and the scheduling of checks on one background thread."""

import asyncio
import gc
import os
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from lsprotocol import types
from pygls.capabilities import get_capability  # type: ignore[attr-defined]
from pygls.lsp.server import LanguageServer

from leakguard.documents.document import SOURCE_SUFFIXES
from leakguard.model.rules import RULES
from leakguard.reporters.rule_pages import read_rule_page
from leakguard.server.actions import FIX_ALL_KIND, ActionBuilder
from leakguard.server.buffers import OpenFile, collect_open_files, correct_line_splitting
from leakguard.server.checking import WorkspaceCheck, WorkspaceChecker
from leakguard.server.diagnostics import IssueDiagnostic, build_diagnostics
from leakguard.version import __version__

_CHANGE_METHODS = (
    types.TEXT_DOCUMENT_DID_OPEN,
    types.TEXT_DOCUMENT_DID_CHANGE,
    types.TEXT_DOCUMENT_DID_SAVE,
    types.TEXT_DOCUMENT_DID_CLOSE,
    types.NOTEBOOK_DOCUMENT_DID_OPEN,
    types.NOTEBOOK_DOCUMENT_DID_CHANGE,
    types.NOTEBOOK_DOCUMENT_DID_CLOSE,
    types.WORKSPACE_DID_CHANGE_WATCHED_FILES,
)
# Settings, baselines, Hydra's configuration and command lines also affect the findings.
_WATCHED_SUFFIXES = (*SOURCE_SUFFIXES, ".Rmd", ".toml", ".json", ".yaml", ".yml", ".sh")

type _Diagnostics = dict[str, list[IssueDiagnostic]]


class LeakguardServer(LanguageServer):
    def __init__(self) -> None:
        selector = types.NotebookDocumentFilterWithNotebook("jupyter-notebook")
        super().__init__(
            "leakguard",
            __version__,
            notebook_document_sync=types.NotebookDocumentSyncOptions([selector]),
        )
        self._executor = ThreadPoolExecutor(max_workers=1)
        self._checker = WorkspaceChecker()
        self._task: asyncio.Task[None] | None = None
        self._is_outdated = False
        self._checked_files: Mapping[Path, OpenFile] = {}
        self._diagnostics: _Diagnostics = {}
        self._published: dict[str, tuple[int | None, list[types.Diagnostic]]] = {}
        self._action_builder: ActionBuilder | None = None
        self._error_message: str | None = None

    def prepare_workspace(self) -> None:
        if self.workspace.root_path:
            with suppress(OSError):  # Results then equal those of `check` in that directory.
                os.chdir(self.workspace.root_path)
        self._executor.submit(_import_analyser)
        if self._has_capability("workspace.did_change_watched_files.dynamic_registration"):
            watchers = [types.FileSystemWatcher(f"**/*{suffix}") for suffix in _WATCHED_SUFFIXES]
            registration = types.Registration(
                "leakguard-files",
                types.WORKSPACE_DID_CHANGE_WATCHED_FILES,
                types.DidChangeWatchedFilesRegistrationOptions(watchers),
            )
            self.client_register_capability(types.RegistrationParams([registration]))

    def schedule_check(self) -> None:
        """Start a check. All changes that arrive during one are handled by the next."""
        correct_line_splitting(self.workspace)
        self._is_outdated = True
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._check_until_current())

    async def find_actions(self, params: types.CodeActionParams) -> list[types.CodeAction]:
        await self._wait_until_current()
        uri, kinds = params.text_document.uri, params.context.only or ()
        entries, builder = self._find_diagnostics(uri, params.range), self._action_builder
        actions: list[types.CodeAction] = []
        if builder and entries and (not kinds or types.CodeActionKind.QuickFix in kinds):
            actions += await self._run_in_background(lambda: [*builder.iter_quick_fixes(entries)])
        if builder and any(
            f"{FIX_ALL_KIND}.".startswith(f"{kind}.") for kind in _to_strings(kinds)
        ):
            actions += await self._run_in_background(lambda: [*builder.iter_fix_all_actions(uri)])
        return actions

    async def find_hover(self, params: types.HoverParams) -> types.Hover | None:
        await self._wait_until_current()
        cursor = types.Range(params.position, params.position)
        ranges = {
            issue.code: diagnostic.range
            for diagnostic, issue in self._find_diagnostics(params.text_document.uri, cursor)
            if issue and issue.code in RULES
        }
        if not ranges:
            return None
        formats = get_capability(self.client_capabilities, "text_document.hover.content_format")
        kind = types.MarkupKind.Markdown
        content = types.MarkupContent(
            kind if kind in (formats or ()) else types.MarkupKind.PlainText,
            "\n".join(map(read_rule_page, ranges)),
        )
        return types.Hover(content, next(iter(ranges.values())))

    async def _check_until_current(self) -> None:
        while self._is_outdated:
            self._is_outdated = False
            try:
                await self._check_workspace()
                self._error_message = None
            except Exception as error:
                self._diagnostics, self._action_builder = {}, None
                self._show_error(error)

    async def _check_workspace(self) -> None:
        """Publish for the edited files first, and then for every file."""
        files = collect_open_files(self.workspace)
        versions = {
            buffer.uri: buffer.version
            for file in files.values()
            for buffer in file.buffers.values()
        }
        edited = [
            path for path, file in files.items() if file != self._checked_files.get(path, file)
        ]
        if 0 < len(edited) < len(files):
            _, diagnostics = await self._run_in_background(lambda: self._check(edited, files))
            if self._is_outdated:
                return
            uris = [buffer.uri for path in edited for buffer in files[path].buffers.values()]
            self._publish_diagnostics(uris, diagnostics, versions)
        self._checked_files = files
        check, diagnostics = await self._run_in_background(lambda: self._check(files, files))
        if self._is_outdated:
            return
        # Old URIs come first, because a client may spell the URI of a file differently.
        self._publish_diagnostics(self._published | versions | diagnostics, diagnostics, versions)
        self._diagnostics = diagnostics
        self._action_builder = ActionBuilder(
            check,
            self._checker.session,
            self.workspace.position_codec,
            is_versioned=self._has_capability("workspace.workspace_edit.document_changes"),
        )

    def _check(
        self, paths: Collection[Path], files: Mapping[Path, OpenFile]
    ) -> tuple[WorkspaceCheck, _Diagnostics]:
        check = self._checker.check_files(paths, files)
        return check, build_diagnostics(check, self.workspace.position_codec)

    def _publish_diagnostics(
        self, uris: Collection[str], diagnostics: _Diagnostics, versions: Mapping[str, int | None]
    ) -> None:
        """Publish for each of `uris` whose version or diagnostics changed."""
        for uri in uris:
            version, items = versions.get(uri), [item for item, _ in diagnostics.get(uri, ())]
            if self._published.pop(uri, None) != (version, items):
                self.text_document_publish_diagnostics(
                    types.PublishDiagnosticsParams(uri, items, version)
                )
            if items or uri in versions:
                self._published[uri] = version, items

    def _show_error(self, error: Exception) -> None:
        message = f"leakguard: internal error ({error!r}); please report it"
        if message != self._error_message:
            self._error_message = message
            self.window_show_message(types.ShowMessageParams(types.MessageType.Error, message))

    def _find_diagnostics(self, uri: str, target: types.Range) -> list[IssueDiagnostic]:
        return [
            entry
            for entry in self._diagnostics.get(uri, ())
            if entry.diagnostic.range.start <= target.end
            and target.start <= entry.diagnostic.range.end
        ]

    def _has_capability(self, name: str) -> bool:
        return bool(get_capability(self.client_capabilities, name))

    async def _wait_until_current(self) -> None:
        if self._task:
            await asyncio.shield(self._task)  # The client may cancel the request that is waiting.

    async def _run_in_background[T](self, function: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._executor.submit(function))


def _to_strings(kinds: Collection[types.CodeActionKind | str]) -> list[str]:
    return [kind.value if isinstance(kind, types.CodeActionKind) else kind for kind in kinds]


def _import_analyser() -> None:
    import_module("leakguard.analysis.driver")
    gc.freeze()  # Later collections then skip the imported modules.


def create_server() -> LeakguardServer:
    server = LeakguardServer()
    server.feature(types.INITIALIZED)(lambda _: server.prepare_workspace())
    for method in _CHANGE_METHODS:
        server.feature(method)(lambda _: server.schedule_check())

    action_options = types.CodeActionOptions([types.CodeActionKind.QuickFix, FIX_ALL_KIND])

    @server.feature(types.TEXT_DOCUMENT_CODE_ACTION, action_options)
    async def handle_code_action(params: types.CodeActionParams) -> list[types.CodeAction]:
        return await server.find_actions(params)

    @server.feature(types.TEXT_DOCUMENT_HOVER)
    async def handle_hover(params: types.HoverParams) -> types.Hover | None:
        return await server.find_hover(params)

    return server
