"""Leave-one-out. Least squares needs one fit, unless an earlier step learns from the rows."""

from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import leakguard

X, y = load_diabetes(return_X_y=True)

print(leakguard.leave_one_out(LinearRegression(), X, y), end="\n\n")
print(leakguard.leave_one_out(make_pipeline(StandardScaler(), LinearRegression()), X, y))
