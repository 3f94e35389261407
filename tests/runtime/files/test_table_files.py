import json
import subprocess
import sys
import unicodedata
from pathlib import Path
from xml.etree import ElementTree

import duckdb
import numpy as np
import pandas as pd
import pytest

from leakguard import testing
from leakguard.runtime.files.reading import ReadOptions, read_table_file
from leakguard.runtime.files.results import DataFileError

FILES = ("train.csv", "test.csv")
ROLES = ("--label", "outcome", "--groups", "patient", "--time", "visit")
LEAKY_COUNTS = [("LG301", "4"), ("LG302", "2"), ("LG701", "3"), ("LG602", "75")]


def create_split(is_leaky=True):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "patient": np.arange(120) // 4,
            "visit": pd.date_range("2024-01-01", periods=120),
            "weight": rng.normal(50, 10, 120).round(2),
            "cost": rng.uniform(200, 9000, 120).round(2),
            "height": rng.normal(170, 9, 120).round(2),
            "city": rng.choice(["Zürich", "New York"], 120),
            "outcome": rng.choice(["yes", "no"], 120),
        }
    )
    jittered = frame[20:23:2].assign(weight=(frame.weight + 0.01).round(2))
    return frame[:80], pd.concat([frame[80:], frame[5:9], jittered] if is_leaky else [frame[80:]])


def write_split(train, test, **options):
    for frame, name in zip((train, test), FILES, strict=True):
        frame.to_csv(name, **{"index": False} | options)


def read_column(tmp_path, values, **options):
    path = tmp_path / "column.csv"
    path.write_text("key;value\n" + "".join(f"a;{value}\n" for value in values), encoding="utf-8")
    table = read_table_file(path, ReadOptions(**options), (), (), lambda path, names: None)
    return table.columns["value"].values


def test_sound_split_exits_zero(invoke_data):
    write_split(*create_split(is_leaky=False))
    result = invoke_data(*FILES, *ROLES)
    assert result.output == "Checked 80 training and 40 test rows: no findings.\n"
    assert result.exit_code == 0


def test_findings_have_the_counts_of_the_assertions(run_data):
    train, test = create_split()
    write_split(train, test)
    report = run_data(*FILES, *ROLES)
    with pytest.raises(AssertionError) as failure:
        testing.assert_sound_split(train, test, y="outcome", groups="patient", time="visit")
    summaries = [each["label"].split(": ")[0] for each in report["findings"]]
    assert summaries == [line.split(": ")[0] for line in str(failure.value).splitlines()]
    assert (report["status"], report["counts"]) == (1, LEAKY_COUNTS)
    assert report["findings"][0]["family"] == "overlap"
    assert "test row 41 is training row 6," in report["findings"][0]["label"]


@pytest.mark.parametrize(
    "save_text",
    [
        lambda frame: "\ufeff" + frame.to_csv(index=False, sep=";", lineterminator="\r\n"),
        lambda frame: "Export of 2024\n\n" + frame.to_csv(index=False, sep="\t"),
        lambda frame: frame.to_csv(index=False, date_format="%d/%m/%Y") + ",,,,,,\n",
        lambda frame: frame.iloc[:, ::-1].rename(columns=str.upper).to_csv(index=False, quoting=1),
        lambda frame: unicodedata.normalize("NFD", frame.to_csv(index=False).replace(",", ", ")),
        lambda frame: frame.astype({"patient": float}).to_csv(index=False),
    ],
    ids=["excel", "title", "day-first", "reordered", "decomposed-and-padded", "float-groups"],
)
def test_spelling_of_one_file_does_not_change_the_result(run_data, save_text):
    train, test = create_split()
    write_split(train, test)
    Path("test.csv").write_bytes(save_text(test).encode())
    assert run_data(*FILES, *ROLES)["counts"] == LEAKY_COUNTS


@pytest.mark.parametrize(
    ("save_options", "arguments"),
    [
        ({"sep": ";", "decimal": ","}, ("--decimal", ",")),
        ({"encoding": "latin-1"}, ("--encoding", "latin-1")),
        ({"date_format": "%d %b %Y"}, ("--date-format", "%d %b %Y")),
    ],
)
def test_error_names_the_option_that_gives_the_result(run_data, save_options, arguments):
    write_split(*create_split(), **save_options)
    report = run_data(*FILES, *ROLES)
    assert report["status"] == 2
    assert arguments[0] in report["error_text"]
    assert run_data(*FILES, *ROLES, *arguments)["counts"] == LEAKY_COUNTS


@pytest.mark.parametrize(
    ("train_format", "test_format"),
    [
        ("%d %b %Y", "%B %d, %Y"),
        ("%d/%m/%y", "%m/%d/%y"),
        ("%b %Y", "%B %Y"),
        ("%Y-%m-%d 10:30", "%Y-%m-%d"),
        ("%A", "%a"),
    ],
)
@pytest.mark.parametrize("is_leaky", [True, False])
def test_column_format_does_not_hide_shared_rows(run_data, train_format, test_format, is_leaky):
    train, test = create_split(is_leaky)
    write_split(
        train.assign(visit=train.visit.dt.strftime(train_format)),
        test.assign(visit=test.visit.dt.strftime(test_format)),
    )
    report = run_data(*FILES)
    labels = [each["label"] for each in report["findings"]]
    assert report["status"] == is_leaky
    assert any(each.startswith("4 of 46") and "`visit`" in each for each in labels) == is_leaky


@pytest.mark.parametrize(
    ("name", "convert_values"),
    [("city", lambda values: values.str.upper()), ("cost", lambda values: values * 100)],
    ids=["case", "unit"],
)
def test_reformatted_copies_are_reported_once(run_data, name, convert_values):
    train, test = create_split()
    write_split(train, test[:44].assign(**{name: convert_values(test[name][:44])}))
    report = run_data(*FILES)
    assert report["counts"] == [("LG302", "4")]
    assert f"except in `{name}`" in report["findings"][0]["label"]


def test_disjoint_text_column_is_named_if_no_other_identifies_a_row(invoke_data):
    Path("train.csv").write_text("day,count\n1 Jan 2024,1\n2 Jan 2024,1\n")
    Path("test.csv").write_text("day,count\nJan 1 2024,1\nJan 3 2024,1\n")
    assert "column `day` shares no value" in invoke_data(*FILES).output


def test_spreadsheet_is_rejected(run_data):
    Path("train.xlsx").write_bytes(b"PK\x03\x04\xff")
    assert "is a spreadsheet" in run_data("train.xlsx", "--label", "outcome")["error_text"]


def test_later_dates_of_the_same_stores_are_not_copies(run_data):
    days = pd.date_range("2024-01-01", periods=20).strftime("%d %b %Y")
    frame = pd.DataFrame(
        [(day, store, store * 7.5) for day in days for store in range(30)],
        columns=["day", "store", "area"],
    )
    write_split(frame[:570], frame[570:])
    assert run_data(*FILES)["status"] == 0


@pytest.mark.parametrize(("train_format", "test_format"), [("{:04}", "{}"), ("P{}", "p{}")])
def test_differently_formatted_groups_are_rejected(run_data, train_format, test_format):
    train, test = create_split()
    write_split(
        train.assign(patient=train.patient.map(train_format.format)),
        test.assign(patient=test.patient.map(test_format.format)),
    )
    report = run_data(*FILES, *ROLES)
    assert report["status"] == 2
    assert f"`patient` has '{test_format.format(1)}', but" in report["error_text"]


def test_title_row_with_separators_needs_skip_rows(run_data):
    write_split(*create_split())
    for path in map(Path, FILES):
        path.write_bytes(b"Visits,,,,,,\n" + path.read_bytes())
    assert "--skip-rows" in run_data(*FILES, *ROLES)["error_text"]
    assert run_data(*FILES, *ROLES, "--skip-rows", "1")["counts"] == LEAKY_COUNTS


def test_parquet_with_glob_characters_in_its_name_matches_csv(run_data):
    write_split(*create_split())
    duckdb.connect().execute("COPY (FROM 'test.csv') TO 'test''s [1].parquet'")
    assert run_data("train.csv", "test's [1].parquet", *ROLES)["counts"] == LEAKY_COUNTS


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["1"] * 25_000 + ["1.5"], {}, 1.5),
        ([""] * 25_000 + ["1.5"], {}, 1.5),
        (["2024-01-01"] * 25_000 + ["2024-01-01 10:30"], {}, np.datetime64("2024-01-01T10:30")),
        (["2024-01-01T10:00:00+02:00"], {}, np.datetime64("2024-01-01T08:00")),
        (["01/02/2024"] * 3000 + ["01/13/2024"], {}, np.datetime64("2024-01-13")),
        (["01/02/2024"] * 3000 + ["13/01/2024"], {}, np.datetime64("2024-01-13")),
        (["0,5", "1.234"], {"decimal": ","}, 1234),
        (["$2.50", "$1,234.50"], {"decimal": "."}, 1234.5),
        (["false", "TRUE"], {}, 1),
        (["EU", "NA"], {"missing_values": ("",)}, "NA"),
    ],
)
def test_last_value_is_read_exactly(tmp_path, values, options, expected):
    assert read_column(tmp_path, values, **options)[-1] == expected


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (["01/02/2024", "03/04/2024"], {}, "day or month could be first"),
        (["1.5"] * 20 + ["#DIV/0!"], {}, "row 21 has '#DIV/0!'"),
        (["1.5"] * 25_000 + ["unknown"], {}, 'Line: 25002.*"unknown".*--missing'),
        (["27.89"], {"decimal": ","}, "row 1 has '27.89'"),
    ],
)
def test_ambiguous_column_is_rejected(tmp_path, values, options, message):
    with pytest.raises(DataFileError, match=message):
        read_column(tmp_path, values, **options)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("patient,visit,weight,cost\n", "has no data rows"),
        ("a,b\n1,2\n", "has no column `patient`; its columns are `a`, `b`"),
        (
            "patient,visit,weight\n1,45372,2\n",
            "`visit` holds numbers, such as '45372.0', but dates",
        ),
        ("patient,visit,weight\n1,2025-01-01,2\n,,\n2,,3\n", "1 of 2 rows, first in row 3"),
    ],
)
def test_invalid_test_file_exits_two(run_data, content, message):
    write_split(*create_split())
    Path("test.csv").write_text(content)
    report = run_data(*FILES, *ROLES)
    assert report["status"] == 2
    assert message in report["error_text"]


@pytest.mark.parametrize("create_ids", [list, lambda ids: [f"id-{each}" for each in ids]])
def test_copy_with_a_new_identifier_is_found(run_data, create_ids):
    train, test = create_split()
    write_split(train.assign(id=create_ids(range(80))), test.assign(id=create_ids(range(80, 126))))
    report = run_data(*FILES, "--label", "outcome")
    assert report["counts"] == [("LG302", "4"), ("LG302", "2")]
    assert report["findings"][0]["label"].endswith("(ignoring `id`)")


def test_neighbouring_large_integers_are_different(run_data):
    frame = pd.DataFrame(
        {"group": 2**60 + np.arange(60), "time": 1_700_000_000 + np.arange(60) * 3}
    )
    write_split(frame[:40], frame[40:])
    report = run_data(*FILES, "--groups", "group", "--time", "time")
    assert (report["status"], report["counts"]) == (0, [])


def test_label_proxy_is_found_in_one_file_unless_ignored(run_data):
    train, test = create_split()
    write_split(train.assign(refund=(train.outcome == "yes") * 5), test)
    [finding] = run_data("train.csv", "--label", "outcome")["findings"]
    assert (finding["code"], finding["label"][:15]) == ("LG501", "column `refund`")
    assert run_data("train.csv", "--label", "outcome", "--ignore-column", "refund")["status"] == 0


def test_unlabelled_test_file_gives_a_notice(run_data):
    train, test = create_split()
    write_split(train, test.drop(columns="outcome"))
    report = run_data(*FILES, *ROLES)
    assert report["counts"] == LEAKY_COUNTS
    assert "class shares are not compared" in report["notices"][0]["message"]


def test_class_shares_are_a_note_that_follows_the_settings(run_data):
    train, test = create_split(is_leaky=False)
    write_split(train, test.assign(outcome="no"))
    report = run_data(*FILES, *ROLES)
    assert (report["status"], [each["code"] for each in report["findings"]]) == (0, ["LG801"])
    assert run_data(*FILES, *ROLES, "--fail-on", "note")["status"] == 1
    Path("pyproject.toml").write_text('[tool.leakguard]\nignore = ["splitting"]\n')
    assert run_data(*FILES, *ROLES)["findings"] == []


@pytest.mark.parametrize(
    "format_name", ["text", "concise", "sarif", "github", "gitlab", "junit", "html"]
)
def test_format_shows_counts_and_escapes_values(invoke_data, format_name):
    frame = pd.DataFrame({"group": ["<script>\x1b[2J"] * 2, "x": [1, 2]})
    write_split(frame[:1], frame[1:])
    result = invoke_data(*FILES, "--groups", "group", "--format", format_name)
    assert result.exit_code == 1
    assert "1 of 1 test groups" in result.stdout
    assert "\x1b" not in result.stdout
    assert "evaluations" not in result.output
    if format_name in ("html", "junit"):
        assert "<script>" not in result.stdout
    if format_name == "junit":
        assert ElementTree.fromstring(result.stdout).get("failures") == "1"
    if format_name == "sarif":
        assert json.loads(result.stdout)["runs"][0]["results"][0]["ruleId"] == "LG701"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("train.csv",), "pass TEST, --label or both"),
        (("train.csv", "."), "only with another directory"),
        ((".", ".", "--label", "y"), "--label applies to tables"),
        ((*FILES, "-o", "test.csv"), "would overwrite it"),
    ],
)
def test_invalid_arguments_exit_two(invoke_data, arguments, message):
    write_split(*create_split())
    result = invoke_data(*arguments)
    assert result.exit_code == 2
    assert message in result.stderr


def test_missing_extra_gives_one_line(invoke_data, monkeypatch):
    write_split(*create_split())
    monkeypatch.setitem(sys.modules, "duckdb", None)
    result = invoke_data(*FILES)
    [line] = result.output.splitlines()
    assert result.exit_code == 2
    assert line.endswith('pip install "path/to/clone[data]"')


@pytest.mark.integration
def test_table_checks_do_not_import_slow_libraries():
    code = (
        "import sys, leakguard.runtime.files.tables, leakguard.runtime.files.report;"
        "print({'sklearn', 'scipy.stats', 'pandas', 'libcst'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
