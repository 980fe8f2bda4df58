"""scikit-learn estimators over the same stages that a YAML config runs."""

from dbn.estimators.imputer import DBNImputer
from dbn.estimators.outliers import DBNOutlierDetector
from dbn.estimators.supervised import DBNClassifier, DBNRegressor
from dbn.estimators.transformer import DBNTransformer

__all__ = ["DBNClassifier", "DBNImputer", "DBNOutlierDetector", "DBNRegressor", "DBNTransformer"]
