"""k-fold cross-validation. Repeats reduce the variance due to shuffling, but add no new rows."""

from sklearn.datasets import load_wine
from sklearn.naive_bayes import GaussianNB

import leakguard

X, y = load_wine(return_X_y=True)

print(leakguard.k_fold(GaussianNB(), X, y, cv=10), end="\n\n")
print(leakguard.k_fold(GaussianNB(), X, y, cv=10, repeats=5))
