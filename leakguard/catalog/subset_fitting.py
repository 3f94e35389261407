"""What changes when a transformer is fitted on a subset of the rows that it transforms.

Names have the form `package.Name`. A transformer that learns from the data and is not listed may
need a minimum number of rows, of rows per class or of distinct values.
"""


def _qualify_names(package: str, names: str) -> frozenset[str]:
    return frozenset(f"{package}.{name}" for name in names.split())


FIXED_WIDTH_TRANSFORMERS = _qualify_names(
    "sklearn",
    "MaxAbsScaler MinMaxScaler PowerTransformer QuantileTransformer RobustScaler StandardScaler"
    " IterativeImputer KNNImputer SimpleImputer Imputer RFE SelectKBest SelectPercentile"
    " TfidfTransformer",
)
"""These accept any subset, and return the same number of columns for each."""
VARIABLE_WIDTH_TRANSFORMERS = _qualify_names(
    "sklearn", "CountVectorizer DictVectorizer OneHotEncoder PCA TfidfVectorizer VarianceThreshold"
)
"""These accept any subset, but the number of columns that they return depends on it."""
WIDTH_PARAMETERS = ("add_indicator",)
"""With one of these, the number of columns of a fixed-width transformer depends on the subset."""
SIZE_PARAMETERS = ("cv", "max_df", "min_df")
"""A value of these that is valid for all rows may be invalid for a subset."""
PROJECTION_ROLES = ("pca", "svd")
"""The first parameter of these, `n_components`, must not exceed the size of their input."""

BOUNDED_SCALERS = _qualify_names("sklearn", "MinMaxScaler")
"""These return no negative value for the rows that they were fitted on, but may for other rows."""
NON_NEGATIVE_CONSUMERS = _qualify_names(
    "sklearn",
    "AdditiveChi2Sampler CategoricalNB ComplementNB FunctionTransformer LatentDirichletAllocation"
    " MiniBatchNMF MultinomialNB NMF PowerTransformer SkewedChi2Sampler chi2",
)
"""These may reject a negative value."""
