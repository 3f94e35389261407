"""One split, repeated splits, and a three-way split that excludes the test rows from tuning."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier

import leakguard

X, y = load_breast_cancer(return_X_y=True)
tree = DecisionTreeClassifier(max_depth=3, random_state=0)

print(leakguard.hold_out(tree, X, y), end="\n\n")
print(leakguard.hold_out(tree, X, y, repeats=10), end="\n\n")
print(leakguard.train_validation_test(GridSearchCV(tree, {"max_depth": [1, 2, 4, 8]}), X, y))
