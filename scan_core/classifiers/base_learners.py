"""The second paper's base learners, and prototypes. Each fits one episode's support features and labels its queries."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from scan_core.arrays import Floats, Ints, compute_group_means

BaseLearner = Callable[[Floats, Ints, Floats], Ints]


def _fit_and_predict(create_estimator: Callable[[], Any], support: Floats, labels: Ints, queries: Floats) -> Ints:
    # scikit-learn warns when there are as many classes as samples, as in every 1-shot episode.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return np.asarray(create_estimator().fit(support, labels).predict(queries))


def predict_nearest_prototype(support: Floats, labels: Ints, queries: Floats) -> Ints:
    return np.asarray(np.square(queries[:, None] - compute_group_means(support, labels)).sum(axis=2).argmin(axis=1))


BASE_LEARNERS: dict[str, BaseLearner] = {
    "logistic": partial(_fit_and_predict, partial(LogisticRegression, max_iter=1000)),
    "svm": partial(_fit_and_predict, partial(SVC, kernel="linear")),
    "tree": partial(_fit_and_predict, partial(DecisionTreeClassifier, random_state=0)),
    # With equal votes, two neighbours of different classes would tie, as they always do at one shot.
    "neighbours": partial(_fit_and_predict, partial(KNeighborsClassifier, 2, weights="distance")),
    "prototypes": predict_nearest_prototype,
}
