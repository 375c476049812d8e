"""Search for a classifier's best parameters with scikit-learn, on all of a cluster's slots.

python examples/parameter_search.py
"""

import argparse

import joblib
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import peermr

GRID = {"svc__C": [0.1, 1, 10, 100], "svc__gamma": [0.001, 0.01, 0.1, 1]}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cluster", help="a node's address; by default, a cluster of its own")
    arguments = parser.parse_args()
    search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), GRID, n_jobs=-1)
    with (
        peermr.connect(arguments.cluster) as cluster,
        joblib.parallel_config(backend=cluster.joblib_backend()),
    ):
        search.fit(*load_wine(return_X_y=True))
    for name, value in search.best_params_.items():
        print(name, value, sep="\t")
    print("accuracy", f"{search.best_score_:.3f}", sep="\t")
