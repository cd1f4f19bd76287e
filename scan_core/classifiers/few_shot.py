"""scikit-learn estimators: `FewShotClassifier` wraps `Ranker`, and `PhotoEmbedder` wraps `Model.embed`."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import exceptions
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from scan_core.arrays import Floats, Ints
from scan_core.classifiers.prior import ClinicPrior
from scan_core.classifiers.ranker import Ranker
from scan_core.data.decoding import PhotoLike
from scan_core.errors import ScanError
from scan_core.models.embedding import Embeddings
from scan_core.models.model import Model


class NotFittedError(ScanError, exceptions.NotFittedError):  # type: ignore[misc]
    pass


class FewShotClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Learns conditions from a few embeddings each.

    Args:
        model: The model whose `embed` made the rows.
        use_names: Whether the meaning of each condition's name counts as evidence.
        built_in: Whether the model's own conditions compete too.
        prior: The clinic's type and case counts, which matter only with `built_in`.
    """

    classes_: NDArray[Any]

    def __init__(
        self, model: Model, use_names: bool = True, built_in: bool = False, prior: ClinicPrior | None = None
    ) -> None:
        self.model, self.use_names, self.built_in, self.prior = model, use_names, built_in, prior

    def fit(
        self,
        X: Embeddings | ArrayLike,
        y: Iterable[Any],
        use_names: bool | None = None,
        built_in: bool | None = None,
        descriptions: Mapping[Any, str] | None = None,
    ) -> Self:
        """Fit on rows from `model.embed` and each row's condition.

        `use_names` and `built_in` override the constructor's for this fit alone. `descriptions` maps a name to a few
        English words on the condition's appearance, which count as part of the name.
        """
        names: Any = y if y is None or hasattr(y, "__array__") else list(y)
        try:
            names = column_or_1d(names, warn=True)
            if names.dtype.kind == "f":
                check_classification_targets(names)
        except ValueError as error:
            raise ScanError(f"y should hold one condition for each row: {error}") from error
        self.ranker_ = Ranker(
            self.model,
            self.model.unpack(X).copy(),
            names.tolist(),
            use_names=self.use_names if use_names is None else use_names,
            built_in=self.built_in if built_in is None else built_in,
            descriptions=descriptions,
            prior=self.prior,
        )
        classes = np.array(self.ranker_.classes)
        self._class_order = classes.argsort(kind="stable")
        self.classes_, self.n_features_in_ = classes[self._class_order], self.model.layout.width
        return self

    def predict_proba(self, X: Embeddings | ArrayLike) -> Floats:
        """Return [photos, classes]. Each row sums to 1: it assumes that the answer is among `classes_`."""
        return self._get_ranker().score(self.model.unpack(X)).probabilities[:, self._class_order]

    def predict(self, X: Embeddings | ArrayLike) -> NDArray[Any]:
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def familiarity(self, X: Embeddings | ArrayLike) -> Floats:
        """Return one number for each photo. Below `unfamiliar_below`, no class is a good match."""
        return self._get_ranker().score(self.model.unpack(X)).familiarity

    @property
    def unfamiliar_below(self) -> float:
        return self._get_ranker().min_familiarity

    def kneighbors(self, X: Embeddings | ArrayLike, n_neighbors: int = 5) -> tuple[Floats, Ints]:
        """Return the distances (1 - similarity) to the nearest rows given to `fit`, and their indices."""
        support = self._get_ranker().support
        if not 1 <= n_neighbors <= len(support):
            raise ScanError(f"n_neighbors is {n_neighbors}; it should be from 1 to the {len(support)} fitted rows.")
        distances = np.maximum(1 - self.model.unpack(X).vectors @ support.vectors.T, 0)
        nearest = np.argsort(distances, axis=1, kind="stable")[:, :n_neighbors]
        return np.take_along_axis(distances, nearest, axis=1), nearest

    def _get_ranker(self) -> Ranker:
        if not hasattr(self, "ranker_"):
            raise NotFittedError("This FewShotClassifier has not been fitted. Call fit first.")
        return self.ranker_


class PhotoEmbedder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A stateless transformer from paths or images to the rows that `FewShotClassifier` takes."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def fit(self, X: object, y: object = None) -> Self:
        return self

    def transform(self, X: Iterable[PhotoLike]) -> Floats:
        """`X` is a sequence of photos, or a table with one column of paths."""
        return self.model.embed(np.ravel(X).tolist() if hasattr(X, "shape") else X)  # type: ignore[call-overload]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = tags.input_tags.two_d_array = False
        tags.input_tags.string = True
        return tags
