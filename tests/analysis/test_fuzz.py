"""Randomly generated programs, meaningful or not, never crash the analyser.

Set LEAKGUARD_FUZZ to the number of programs for a longer run.
"""

import os
import random
import tomllib

import pytest

from leakguard.analysis.driver import analyse_program
from leakguard.analysis.interpreter.builtins import BUILTIN_HANDLERS
from leakguard.catalog import LIBRARY_DIRECTORY, Catalog
from leakguard.project import ModuleLoader

CATALOG_FILES = [
    tomllib.loads(path.read_text()) for path in sorted(LIBRARY_DIRECTORY.glob("*.toml"))
]
CALL_NAME_GROUPS = [
    [
        ".".join(filter(None, [table.get("module"), name.replace("*", "f")]))
        for name in table["names"]
    ]
    for file in CATALOG_FILES
    for table in file["calls"]
] + [[name.removeprefix("builtins.")] for name in BUILTIN_HANDLERS]
ROOT_PACKAGES = sorted(
    {name.partition(".")[0] for names in CALL_NAME_GROUPS for name in names if "." in name}
)
METHODS = [
    name for file in CATALOG_FILES for table in file.get("methods", []) for name in table["names"]
]
METHODS += 6 * "fit predict score transform fit_transform split fit_resample evaluate".split()
METHODS += """append extend items values get update pop remove index format join optimize train
    backward load_state_dict state_dict set_params over alias forecast setdefault sort""".split()
ATTRIBUTES = """T loc iloc values index columns shape best_score_ best_params_ best_estimator_
    coef_ steps named_steps labels_ history y str""".split()
KEYWORDS = """axis cv groups random_state test_size inplace columns key eval_set callbacks on how
    validation_data shuffle size replace name init_model args batched inputCols labelCol""".split()
CONSTANTS = "0 1 -1 0.2 1e308 100 True None ... 'y' 'a' '' [] {} () ['a','y'] 'y~a'".split()
OPERATORS = [*"+ - * / // % ** @ & | ^ < >= == != and or in is".split(), "not in"]
VARIABLE_NAMES = "df X y a b model score folds rows f obj".split()
PREAMBLE = f"""
import {", ".join(ROOT_PACKAGES)}
df = pandas.read_csv("d.csv")
X, y = df.drop(columns="y"), df["y"]
a, b = sklearn.model_selection.train_test_split(df)
model = sklearn.linear_model.Ridge().fit(a, a.y)
score = model.score(b, b.y)
print(model.score(b, b.y))
folds, rows = sklearn.model_selection.KFold().split(X), []
"""


class ProgramGenerator:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def choose_option(self, options):
        return self.random.choice(options)

    def generate_arguments(self, depth):
        args = [
            self.generate_expression(depth) for _ in range(self.choose_option([0, 1, 1, 2, 2, 3]))
        ]
        args += [f"*{self.choose_option(VARIABLE_NAMES)}"] * (self.random.random() < 0.05)
        keywords = self.random.sample(KEYWORDS, self.choose_option([0, 0, 1, 2]))
        args += [f"{keyword}={self.generate_expression(depth)}" for keyword in keywords]
        return ", ".join(
            args + [f"**{self.choose_option(VARIABLE_NAMES)}"] * (self.random.random() < 0.05)
        )

    def generate_expression(self, depth=3):
        if depth == 0 or self.random.random() < 0.3:
            return self.choose_option(VARIABLE_NAMES * 3 + CONSTANTS)

        def generate_operand():
            return f"({self.generate_expression(depth - 1)})"

        def generate_call(callee):
            return f"{callee}({self.generate_arguments(depth - 1)})"

        def generate_library_call():
            return generate_call(self.choose_option(self.choose_option(CALL_NAME_GROUPS)))

        forms = [
            *3 * [generate_library_call],
            *4 * [lambda: generate_call(f"{generate_operand()}.{self.choose_option(METHODS)}")],
            lambda: generate_call(generate_operand()),
            lambda: f"{generate_operand()}.{self.choose_option(ATTRIBUTES)}",
            lambda: f"{generate_operand()}[{generate_operand()}]",
            lambda: (
                f"{generate_operand()}"
                f"[{generate_operand()}:{generate_operand()}, {generate_operand()}]"
            ),
            lambda: f"{generate_operand()}[:{generate_operand()}]",
            lambda: f"{generate_operand()} {self.choose_option(OPERATORS)} {generate_operand()}",
            lambda: f"{self.choose_option(['~', '-', 'not '])}{generate_operand()}",
            lambda: f"[{generate_operand()}, {generate_operand()}]",
            lambda: f"{{{generate_operand()}: {generate_operand()}}}",
            lambda: f"[{generate_operand()} for a in {generate_operand()} if {generate_operand()}]",
            lambda: f"({generate_operand()} if {generate_operand()} else {generate_operand()})",
            lambda: f"(lambda a, b=1: {generate_operand()})",
        ]
        return self.choose_option(forms)()

    def generate_block(self, depth, length=3):
        return [line for _ in range(length) for line in self.generate_statement(depth)]

    def generate_statement(self, depth):
        name, value = self.choose_option(VARIABLE_NAMES), self.generate_expression()

        def generate_body(*trailing_lines):
            return [f"    {line}" for line in [*self.generate_block(depth - 1), *trailing_lines]]

        simple = [
            *4 * [f"{name} = {value}"],
            f"{name}, {self.choose_option(VARIABLE_NAMES)} = {value}",
            f"{name}[{self.generate_expression(1)}] = {value}",
            f"{name}.{self.choose_option(ATTRIBUTES)} = {value}",
            f"{name} += {value}",
            f"del {name}[{value}]",
            f"rows.append({value})",
            f"print({value})",
        ]
        compound = [
            lambda: [f"if {value}:", *generate_body(), "else:", *generate_body()],
            lambda: [
                f"for {name} in {value}:",
                *generate_body(f"if {name}: {self.choose_option(['break', 'continue'])}"),
            ],
            lambda: [f"while {value}:", *generate_body()],
            lambda: [
                "def f(a, b=None, *rows, **obj):",
                *generate_body(f"{self.choose_option(['return', 'yield'])} {value}"),
            ],
            lambda: [
                f"class obj({value}):",
                f"  def {self.choose_option(['__init__', 'fit', '__getitem__'])}(obj, a):",
                *generate_body(),
            ],
        ]
        return (
            self.choose_option(compound)()
            if depth and self.random.random() < 0.25
            else [self.choose_option(simple)]
        )


@pytest.mark.parametrize("seed", range(int(os.environ.get("LEAKGUARD_FUZZ", "100"))))
def test_random_program_is_analysed_deterministically(seed, tmp_path):
    path = tmp_path / "program.py"
    path.write_text(
        PREAMBLE + "\n".join(ProgramGenerator(seed).generate_block(depth=2, length=12)) + "\n"
    )
    module_loader = ModuleLoader(tmp_path)
    source = module_loader.load_file(path)
    assert source.diagnostics == ()
    analysis = analyse_program(source, module_loader, Catalog())
    assert analysis.verdicts
    assert analysis == analyse_program(source, module_loader, Catalog())
