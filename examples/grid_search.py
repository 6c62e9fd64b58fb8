"""Tunes a kernel's width inside a scikit-learn pipeline."""

from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_diabetes
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gramian as gm
from gramian.sklearn import KernelRidge

pipeline = make_pipeline(StandardScaler(), KernelRidge(kernel=gm.RBF(gamma=1), alpha=1.0))
model = TransformedTargetRegressor(pipeline, transformer=StandardScaler())
grid = {"regressor__kernelridge__kernel__gamma": [0.001, 0.02, 0.4]}
search = GridSearchCV(model, grid, cv=3).fit(*load_diabetes(return_X_y=True))

print(f"best {search.best_estimator_.regressor_[-1].kernel}, R² {search.best_score_:.2f}")
