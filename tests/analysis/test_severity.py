"""The severity of a leak depends on what the program claims about the score."""

import pytest

from leakguard.analysis.checks.claims import Claim, parse_claim

SPLIT = "X_train, X_NAME, y_train, y_NAME = train_test_split(X, y)\n"
EARLY_STOPPING = (
    "model = xgb.XGBRegressor(early_stopping_rounds=5)\n"
    "model.fit(X_train, y_train, eval_set=[(X_NAME, y_NAME)])\n"
    "print(LABEL, model.score(X_NAME, y_NAME))\n"
)
CHECKPOINT_LOOP = """\
import joblib
model, best = SGDRegressor(), 0
for epoch in range(epoch_count):
    model.partial_fit(X_train, y_train)
    score = model.score(X_NAME, y_NAME)
    if score > best:
        best = score
        joblib.dump(model, "best.joblib")
"""


def get_severities(analysis):
    return [(finding.code, finding.severity) for finding in analysis.findings]


@pytest.mark.parametrize(
    ("text", "expected_claim"),
    [
        ("X_val", Claim.VALIDATION),
        ("valLoader", Claim.VALIDATION),
        ("Xtest", Claim.TEST),
        ("testloader", Claim.TEST),
        ("Hold-out: test R2", Claim.TEST),
        ("train r2", Claim.TRAINING),
        ("train_val", None),
        ("best_val", None),
        ("latest_value", None),
        ("Cross-validation score", None),
    ],
)
def test_parse_claim(text, expected_claim):
    assert parse_claim(text) is expected_claim


@pytest.mark.parametrize(
    ("name", "label", "expected_severity", "expected_status"),
    [
        ("val", "'R2'", "note", "clean"),
        ("other", "'Validation R2'", "note", "clean"),
        ("val", "'Test R2'", "error", "leaky"),
        ("test", "'Validation R2'", "error", "leaky"),
        ("other", "'R2'", "error", "leaky"),
    ],
)
def test_early_stopping(name, label, expected_severity, expected_status, analyse_code):
    analysis = analyse_code((SPLIT + EARLY_STOPPING).replace("NAME", name).replace("LABEL", label))
    assert get_severities(analysis) == [("LG404", expected_severity)]
    assert {verdict.status for verdict in analysis.verdicts} == {expected_status}


@pytest.mark.parametrize(("path", "expected_severity"), [("dev", "note"), ("test", "error")])
def test_file_name_is_a_claim(path, expected_severity, analyse_code):
    code = (
        f"X_train, y_train, X_val = X, y, pd.read_csv('data/{path}.csv')\ny_val = X_val.pop('y')\n"
        + EARLY_STOPPING.replace("NAME", "val").replace("LABEL", "'R2'")
    )
    assert get_severities(analyse_code(code)) == [("LG404", expected_severity)]


@pytest.mark.parametrize(("name", "expected_severity"), [("val", "note"), ("test", "error")])
def test_saved_checkpoint_needs_no_printed_score(name, expected_severity, analyse_code):
    analysis = analyse_code((SPLIT + CHECKPOINT_LOOP).replace("NAME", name))
    assert get_severities(analysis) == [("LG404", expected_severity)]


@pytest.mark.parametrize(("label", "expected_severity"), [("Best", "note"), ("Test", "error")])
def test_own_score_of_a_search(label, expected_severity, analyse_code):
    code = f"search = GridSearchCV(Ridge(), {{}}).fit(X, y)\nprint('{label}', search.best_score_)\n"
    assert get_severities(analyse_code(code)) == [("LG402", expected_severity)]


def test_one_search_gives_one_finding(analyse_code):
    code = SPLIT.replace("NAME", "test") + (
        "scores = [Ridge(a).fit(X_train, y_train).score(X_test, y_test) for a in alphas]\n"
        "print(max(scores))\n"
        "best_alpha = alphas[np.argmax(scores)]\n"
        "print(Ridge(best_alpha).fit(X_train, y_train).score(X_test, y_test))\n"
    )
    (finding,) = analyse_code(code).findings
    assert (finding.code, len(finding.evaluations)) == ("LG403", 2)


@pytest.mark.parametrize("sink", ["print(SCORE)", "assert SCORE > 0.9", "tracker.log(SCORE)"])
def test_overlap_is_an_error_beside_a_held_out_score(sink, analyse_code):
    code = (
        "a, b = pd.read_csv('a.csv'), pd.read_csv('b.csv')\n"
        "rows = pd.concat([df, a])\n"
        "model = Ridge().fit(rows[['x']], rows.y)\n"
        "print(model.score(b[['x']], b.y))\n"
    ) + sink.replace("SCORE", "model.score(a[['x']], a.y)")
    (finding,) = analyse_code(code).findings
    assert (finding.code, finding.severity) == ("LG301", "error")
    assert "`rows` is assigned rows that include the scored rows" in [
        step.label for step in finding.trail
    ]


@pytest.mark.parametrize(
    ("statements", "expected_code"),
    [
        ("print('R2', model.score(X, y))", "LG301"),
        ("print('Training R2', model.score(X, y))", "LG304"),
        ("train_r2 = model.score(X, y)\nprint(train_r2)", "LG304"),
        ("print(model.score(X, y), cross_val_score(Ridge(), X, y))", "LG304"),
        ("print(model.score(X, y), cross_val_score(Lasso(), X, y))", "LG301"),
    ],
)
def test_training_score(statements, expected_code, analyse_code):
    (finding,) = analyse_code(f"model = Ridge().fit(X, y)\n{statements}\n").findings
    assert finding.code == expected_code


def test_trail_includes_the_wrong_split(analyse_code):
    code = (
        "X_train, _, y_train, _ = train_test_split(X, y, random_state=0)\n"
        "_, X_test, _, y_test = train_test_split(X, y, random_state=1)\n"
        "print(Ridge().fit(X_train, y_train).score(X_test, y_test))\n"
    )
    (finding,) = analyse_code(code).findings
    line_offsets = {step.location.line - finding.place.line for step in finding.trail}
    assert {-2, -1} <= line_offsets


def test_label_names_the_data_of_a_training_loop(analyse_code):
    code = (
        "train_loader = DataLoader(TensorDataset(X, y))\n"
        "model = nn.Linear(3, 1)\n"
        "for a, b in train_loader:\n"
        "    loss = nn.functional.mse_loss(model(a), b)\n"
        "    loss.backward()\n"
        "print(r2_score(y, model(X)))\n"
    )
    (finding,) = analyse_code(code).findings
    assert finding.cause.label == "trains on `train_loader`"
