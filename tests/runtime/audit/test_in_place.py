import numpy as np
import pandas as pd

from leakguard.runtime.audit import audit

SCRIPT = """
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

frame = pd.read_csv("data.csv")
assert frame.fillna(0, inplace=True) is frame
assert frame.drop(columns="unused", inplace=True) is None
feature = frame["x"]
feature.clip(upper=5, inplace=True)
feature.rename("clipped", inplace=True)
assert feature.name == "clipped" and feature.max() == 5 < frame["x"].max()
for row in frame.to_numpy():
    assert len(np.resize(a=row, new_shape=3)) == 3  # Not the in-place method of the same name.
print(cross_val_score(LogisticRegression(), feature.to_frame(), frame["y"], cv=3).mean())
"""


def test_in_place_methods_behave_as_without_instrumentation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame({"x": np.random.default_rng(0).permutation(91) / 10, "unused": 0})
    frame.assign(y=(frame["x"] > 3).astype(int)).to_csv("data.csv", index=False)
    (tmp_path / "train.py").write_text(SCRIPT)
    result = audit("train.py", folds=3, repeats=1, jobs=1)
    assert not result.refusals
    assert result.estimates[0].honest > 0.9
