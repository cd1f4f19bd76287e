import re
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.utils import check_array
from sklearn.utils.estimator_checks import parametrize_with_checks

from scan_core import FewShotClassifier, load_model
from tests.synthetic_images import PATTERNS, write_source

NAMES, GROUPS = np.repeat(list(PATTERNS), 4), np.tile(range(4), 3)


class PaddingClassifier(FewShotClassifier):
    """scikit-learn's checks make arrays of a few columns. This places them in the vector columns of a packed row."""

    def pad(self, X):
        X = check_array(X)
        vectors = np.column_stack([X - self.offset_, np.ones(len(X))])
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return np.pad(vectors, ((0, 0), (0, self.model.layout.width - vectors.shape[1])))

    def fit(self, X, y):
        self.offset_ = check_array(X).mean()
        return super().fit(self.pad(X), y)

    def predict_proba(self, X):
        return super().predict_proba(self.pad(X) if hasattr(self, "offset_") else X)


FIXED_WIDTH = "the width of a row is fixed by the model"
FLOAT32 = "its tolerance is below float32 rounding; test_order_and_batch_size_change_nothing covers this"
INAPPLICABLE_CHECKS = {
    "check_estimators_overwrite_params": "it hashes parameters by pickling, and a model is never pickled",
    "check_estimators_pickle": "a model is never pickled",
    "check_methods_sample_order_invariance": FLOAT32,
    "check_methods_subset_invariance": FLOAT32,
    "check_n_features_in": FIXED_WIDTH,
    "check_n_features_in_after_fitting": FIXED_WIDTH,
    "check_classifiers_train": "it expects an error for a changed width, which the padding hides",
}


@parametrize_with_checks(
    [PaddingClassifier(load_model(), use_names=False)],
    expected_failed_checks=lambda _: INAPPLICABLE_CHECKS,
    xfail_strict=False,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_an_option_given_to_fit_does_not_leak_into_later_fits(model, rows):
    classifier = FewShotClassifier(model).fit(rows, NAMES, built_in=True, use_names=False)
    assert len(classifier.classes_) > len(PATTERNS)
    assert classifier.get_params() == clone(classifier).get_params() == FewShotClassifier(model).get_params()
    assert len(classifier.fit(rows, NAMES).classes_) == len(PATTERNS)


def test_cross_validation_and_grid_search(model, rows):
    assert cross_val_score(FewShotClassifier(model), rows, NAMES, groups=GROUPS, cv=GroupKFold(4)).tolist() == [1] * 4
    search = GridSearchCV(
        FewShotClassifier(model), {"use_names": [False, True]}, cv=GroupKFold(2), scoring="neg_log_loss"
    )
    assert search.fit(rows, NAMES, groups=GROUPS).best_estimator_.score(rows, NAMES) == 1


def test_the_documented_pipeline(tmp_path, monkeypatch):
    reference = (Path(__file__).parents[2] / "docs" / "reference.md").read_text(encoding="utf-8")
    (example,) = [code for code in re.findall(r"```python\n(.*?)```", reference, re.DOTALL) if "make_pipeline" in code]
    write_source(tmp_path / "photos", 3)
    monkeypatch.chdir(tmp_path)
    exec(example, namespace := {})
    assert namespace["scores"].tolist() == [1] * 3
