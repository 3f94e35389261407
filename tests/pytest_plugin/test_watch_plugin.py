import subprocess
import sys
from xml.etree import ElementTree

import pytest

SUITE = """
    def test_leaky():
        selected = SelectKBest(k=3).fit_transform(X, y)
        cross_val_score(GaussianNB(), selected, y, cv=2)

    def test_clean():
        GaussianNB().fit(X[:30], y[:30]).score(X[30:], y[30:])

    def test_no_model():
        pass
"""
SUMMARY = "watched 4 fits and 2 evaluations in 3 tests: 1 leaked, 1 showed no leak, 1 had no *"
SCALED = """
    def test_scaled():
        cross_val_score(GaussianNB(), StandardScaler().fit_transform(X), y, cv=2)
"""


def test_watch_is_disabled_by_default(run_pytest):
    result = run_pytest(SUITE)
    result.assert_outcomes(passed=3)
    result.stdout.no_fnmatch_line("*= leakguard =*")


def test_inactive_plugin_imports_no_dependencies(pytester):
    pytester.makepyfile(
        """
        import sys

        def test_modules():
            heavy = ("leakguard", "numpy", "sklearn", "libcst", "click")
            loaded = {name for name in sys.modules if name.startswith(heavy)}
            assert loaded == {
                "leakguard",
                "leakguard.version",
                "leakguard.pytest_plugin",
                "leakguard.pytest_plugin.activation",
            }
        """
    )
    command = [sys.executable, "-m", "pytest", "-p", "no:hypothesispytest"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_leak_fails_test_with_user_code_location(run_pytest, pytester):
    result = run_pytest(SUITE, "--leakguard-watch", "--junitxml=report.xml")
    result.assert_outcomes(passed=2, failed=1, errors=0)
    result.stdout.fnmatch_lines(
        [
            "error[[]LG101]: features are selected*",
            "*--> test_model.py:11:16",
            SUMMARY,
            "FAILED *::test_leaky*",
        ]
    )
    (failure,) = ElementTree.parse(pytester.path / "report.xml").iter("failure")
    assert "LG101" in failure.get("message")
    assert "test_model.py:11" in failure.text


def test_xdist_preserves_outcomes_and_counts(run_pytest):
    result = run_pytest(SUITE, "--leakguard-watch", "-p", "xdist", "-n", "1")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*LG101*", SUMMARY])


def test_marker_watches_only_marked_test(run_pytest):
    result = run_pytest(
        """
        @pytest.mark.leakguard
        def test_marked():
            GaussianNB().fit(X, y).score(X, y)

        def test_unmarked():
            assert not hasattr(GaussianNB.predict, "__wrapped__")
            GaussianNB().fit(X, y).score(X, y)
        """,
        "--strict-markers",
    )
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["FAILED *::test_marked*"])


def test_training_score_is_note_unless_test_is_marked(run_pytest):
    result = run_pytest(
        """
        def test_training_score():
            assert GaussianNB().fit(X, y).score(X, y) > 0.5

        @pytest.mark.leakguard
        def test_marked():
            assert GaussianNB().fit(X, y).score(X, y) > 0.5

        def test_subset():
            model = GaussianNB().fit(X, y)
            assert model.score(X, y) > 0.5
            assert model.score(X[30:], y[30:]) > 0.5

        def test_superset():
            assert GaussianNB().fit(X[:30], y[:30]).score(X, y) > 0.5
        """,
        "--leakguard-watch",
    )
    result.assert_outcomes(passed=1, failed=3)
    result.stdout.fnmatch_lines(["not failed: test_model.py:11:*LG301*"])
    result.stdout.no_fnmatch_line("FAILED *::test_training_score*")


def test_marked_test_without_evaluation_fails(run_pytest):
    result = run_pytest(
        """
        pytestmark = pytest.mark.leakguard

        def test_only_fits():
            GaussianNB().fit(X, y).predict(X)

        def test_asserts(leakguard):
            leakguard.assert_no_shared_rows(X[:30], X[30:])

        def test_skips():
            pytest.skip()
        """
    )
    result.assert_outcomes(failed=1, passed=1, skipped=1)
    result.stdout.fnmatch_lines(["*no evaluation was seen*", "*watched 1 fit and 0 evaluations"])


@pytest.mark.parametrize("scope", ["function", "module", "session"])
def test_fixture_is_recorded_when_unmarked_test_requests_it_first(scope, run_pytest):
    result = run_pytest(
        f"""
        @pytest.fixture(scope="{scope}")
        def selected():
            return SelectKBest(k=3).fit_transform(X, y)

        @pytest.fixture(scope="{scope}")
        def accuracy(selected):
            return GaussianNB().fit(selected[:30], y[:30]).score(selected[30:], y[30:])

        def test_unmarked(accuracy):
            pass

        @pytest.mark.leakguard
        def test_reads_the_score(accuracy):
            pass

        @pytest.mark.leakguard
        def test_scores(request):
            cross_val_score(GaussianNB(), request.getfixturevalue("selected"), y, cv=2)

        @pytest.mark.leakguard
        def test_unrelated():
            cross_val_score(GaussianNB(), X, y, cv=2)
        """
    )
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines(["*2 leaked, 1 showed no leak*"])


def test_module_level_fit_is_recorded(run_pytest):
    result = run_pytest(
        """
        SCALED = StandardScaler().fit_transform(X)

        @pytest.mark.leakguard
        def test_scores():
            cross_val_score(GaussianNB(), SCALED, y, cv=2)
        """
    )
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*LG201*"])


def test_unittest_classes_are_watched(run_pytest):
    result = run_pytest(
        """
        import unittest

        class TestModel(unittest.TestCase):
            @classmethod
            def setUpClass(cls):
                cls.model = GaussianNB().fit(X[:30], y[:30])

            def test_held_out(self):
                self.model.score(X[30:], y[30:])

            def test_overlapping(self):
                self.assertGreater(self.model.score(X[20:], y[20:]), 0)
        """,
        "--leakguard-watch",
    )
    result.assert_outcomes(passed=1, failed=1, errors=0)
    result.stdout.fnmatch_lines(["*10 of the 20 rows*"])


def test_failing_test_keeps_original_exception(run_pytest):
    result = run_pytest(
        """
        def test_accuracy():
            assert GaussianNB().fit(X, y).score(X, y) > 1
        """,
        "--leakguard-watch",
    )
    result.stdout.fnmatch_lines(["E *assert 0.* > 1", "*Captured leakguard call*", "*LG301*"])


@pytest.mark.parametrize(
    ("marker", "configuration"),
    [
        ("ignore='LG201'", ""),
        ("fail_on='error'", ""),
        ("watch=False", ""),
        ("", "leakguard_ignore = ['preprocessing']"),
        ("", "leakguard_fail_on = 'error'"),
        ("", "leakguard_select = ['LG1', 'LG3']"),
        ("", "[tool.leakguard]\nper-file-ignores = {'test_*.py' = ['LG201']}"),
    ],
)
def test_settings_make_finding_non_failing(marker, configuration, run_pytest, pytester):
    pytester.makepyprojecttoml(
        f"[tool.pytest.ini_options]\nleakguard_watch = true\n{configuration}"
    )
    run_pytest(f"\n    @pytest.mark.leakguard({marker}){SCALED}").assert_outcomes(passed=1)


def test_ini_key_enables_watch(run_pytest, pytester):
    pytester.makeini("[pytest]\nleakguard_watch = true")
    run_pytest(SCALED).assert_outcomes(failed=1)


def test_invalid_setting_is_usage_error(run_pytest):
    result = run_pytest(SCALED, "--leakguard-watch", "-o", "leakguard_ignore=LG210")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*unknown rule `LG210`*"])


def test_invalid_marker_keyword_fails_test(run_pytest):
    result = run_pytest(f"\n    @pytest.mark.leakguard(ignores='LG201'){SCALED}")
    result.stdout.fnmatch_lines(["*marker: it takes only select, ignore*"])


def test_fixture_exposes_assertions_with_configured_max_optimism(run_pytest):
    source = """
        from sklearn.pipeline import make_pipeline
        from leakguard import testing

        def test_names(leakguard):
            assert {name for name in testing.__all__ if name.islower()} <= set(dir(leakguard))
            assert leakguard.compare.__name__ == "compare"

        def test_optimism(leakguard):
            leakguard.assert_low_optimism(make_pipeline(SelectKBest(k=2), GaussianNB()), X, y)
    """
    run_pytest(source, "--leakguard-watch").assert_outcomes(passed=1, failed=1)
    run_pytest(source, "--leakguard-watch", "-o", "leakguard_max_optimism=0.9").assert_outcomes(
        passed=2
    )
