"""Finds, adds and removes the imports that a repair affects."""

import libcst as cst

from leakguard.fixes.code.editor import SourceEditor
from leakguard.fixes.code.program import ProgramIndex, get_module_name
from leakguard.fixes.code.syntax import Node


def ensure_import(editor: SourceEditor, qualified_name: str, position: Node) -> str:
    """Return an expression for `qualified_name` at `position`, adding an import if necessary."""
    if existing_name := editor.added_imports.get(qualified_name) or _find_existing_import(
        editor.program, qualified_name, position
    ):
        return existing_name
    module, _, identifier = qualified_name.rpartition(".")
    is_taken = (
        editor.program.get_occurrences(identifier) or identifier in editor.added_imports.values()
    )
    name = editor.generate_unique_name(
        module.partition(".")[0].title() + identifier if is_taken else identifier
    )
    _add_import(
        editor, module, identifier if name == identifier else f"{identifier} as {name}", position
    )
    editor.added_imports[qualified_name] = name
    return name


def remove_unused_import(editor: SourceEditor, read: Node) -> None:
    """Remove a single-name import whose only use is `read`, which the caller is removing."""
    program = editor.program
    binding = program.get_unique_binding(read)
    if binding and program.get_reads(binding) == [read]:
        statement = program.get_statement(binding)
        match statement:
            case cst.ImportFrom(names=[_]) if statement in _find_top_level_imports(editor, read):
                editor.replace_range(statement, *editor.get_line_span(statement), "")


def _find_existing_import(program: ProgramIndex, qualified_name: str, position: Node) -> str | None:
    for alias in program.find_nodes(cst.ImportAlias):
        binding = alias.asname.name if alias.asname else alias.name
        imported_name = (
            program.get_imported_name(binding) if isinstance(binding, cst.Name) else None
        )
        if (
            isinstance(binding, cst.Name)
            and imported_name
            and f"{qualified_name}.".startswith(f"{imported_name}.")
        ):
            reaching_imports = {
                program.get_imported_name(reaching_binding)
                for reaching_binding in program.find_reaching_bindings(binding, position)
            }
            is_module = imported_name == qualified_name.rpartition(".")[0]
            is_usable = reaching_imports == {imported_name} and (
                imported_name == qualified_name or is_module
            )
            if is_usable and program.is_dominator(alias, position):
                return binding.value + qualified_name.removeprefix(imported_name)
    return None


def _find_top_level_imports(
    editor: SourceEditor, position: Node
) -> list[cst.Import | cst.ImportFrom]:
    program = editor.program
    return [
        statement
        for line in program.find_nodes(cst.SimpleStatementLine)
        if isinstance(program.get_parent(line), cst.Module) and len(line.body) == 1
        if isinstance(statement := line.body[0], cst.Import | cst.ImportFrom)
        if program.get_end_offset(statement) <= program.get_start_offset(position)
    ]


def _add_import(editor: SourceEditor, module: str, alias: str, position: Node) -> None:
    program, line = editor.program, f"from {module} import {alias}"
    imports = _find_top_level_imports(editor, position)
    package = module.partition(".")[0]
    package_imports = [
        statement
        for statement in imports
        if isinstance(statement, cst.ImportFrom)
        and get_module_name(statement).partition(".")[0] == package
    ]
    for statement in package_imports:
        is_mergeable = get_module_name(statement) == module and not statement.lpar
        if (
            is_mergeable
            and not isinstance(statement.names, cst.ImportStar)
            and editor.is_unedited(statement)
        ):
            if later_names := [name for name in statement.names if name.evaluated_name > alias]:
                editor.prepend_text(later_names[0], f"{alias}, ")
            else:
                editor.replace_range(
                    statement,
                    program.get_end_offset(statement),
                    program.get_end_offset(statement),
                    f", {alias}",
                )
            return
    if earlier_imports := [
        statement for statement in package_imports if get_module_name(statement) <= module
    ]:
        editor.insert_lines_after(earlier_imports[-1], [line])
    elif package_imports:
        editor.insert_lines_before(package_imports[0], [line])
    elif imports:
        editor.insert_lines_after(imports[-1], [line])
    else:
        editor.insert_lines_before(program.get_statement(position), [line])
