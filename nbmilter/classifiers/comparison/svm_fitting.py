"""Fit the SVM with scikit-learn's LibSVM: a linear kernel, a soft margin and C = 1.

A matrix has a row for each message and a column for each term. The kernel is worked out here once,
which is far quicker than LibSVM's own and serves every fold.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from sklearn.svm import SVC

Floats = NDArray[np.float64]
Labels = NDArray[np.bool_]
Counted = tuple[NDArray[np.intp], NDArray[np.intp]]
"""The columns that a message has, and its count in each."""

FOLDS = 4
_DENSE_SHARE = 0.03
_DENSE_COLUMNS_AT_ONCE = 2000
# Heavy samples weaken the penalty, whose own argument is named differently by scikit-learn 1.10.
_SIGMOID_WEIGHT = 1000


def count_matrix(rows: Iterable[Counted], width: int) -> csr_array:
    columns, counts = [np.empty(0, np.int32)], [np.empty(0, np.float32)]
    for row_columns, row_counts in rows:
        columns.append(row_columns.astype(np.int32))
        counts.append(row_counts.astype(np.float32))
    starts = np.cumsum(list(map(len, columns)), dtype=np.int32)
    shape = len(starts) - 1, width
    return csr_array((np.concatenate(counts), np.concatenate(columns), starts), shape=shape)


def inverse_document_frequency(counts: csr_array) -> Floats:
    """log(messages / df), or 0 for a term that no message has."""
    df = np.bincount(counts.indices, minlength=counts.shape[1])
    return np.where(df > 0, np.log(max(counts.shape[0], 1) / np.maximum(df, 1)), 0.0)


def unit_tf_idf(counts: csr_array, idf: Floats) -> csr_array:
    """Each row is scaled to length 1, so that a long message does not outweigh the rest."""
    vectors = counts.copy()
    vectors.data *= idf[vectors.indices]
    return normalize(vectors, copy=False) if vectors.nnz else vectors


def fit_margin(vectors: csr_array, is_spam: Labels) -> tuple[Floats, float]:
    """The weights and the bias of the separating plane. Both classes must be present."""
    coefficients, bias = _solve(_kernel(vectors), is_spam)
    return coefficients @ vectors, bias


def fit_log_odds(vectors: csr_array, is_spam: Labels) -> tuple[Floats, float]:
    """The plane, scaled into log-odds by a sigmoid fitted to margins of held-out messages."""
    if min(np.bincount(is_spam, minlength=2)) < 2:
        return np.zeros(vectors.shape[1]), 0.0
    kernel = _kernel(vectors)
    slope, intercept = _fit_sigmoid(_held_out_margins(kernel, is_spam), is_spam)
    coefficients, bias = _solve(kernel, is_spam)
    return slope * (coefficients @ vectors), slope * bias + intercept


def cross_validate(vectors: csr_array, is_spam: Labels) -> Floats:
    """Each message's margin from a plane that was fitted without its fold."""
    return _held_out_margins(_kernel(vectors), is_spam)


def _held_out_margins(kernel: Floats, is_spam: Labels) -> Floats:
    number_in_class = np.where(is_spam, np.cumsum(is_spam), np.cumsum(~is_spam))
    margins = np.empty(len(is_spam))
    for fold in range(FOLDS):
        held_out = number_in_class % FOLDS == fold
        coefficients, bias = _solve(kernel[np.ix_(~held_out, ~held_out)], is_spam[~held_out])
        margins[held_out] = kernel[np.ix_(held_out, ~held_out)] @ coefficients + bias
    return margins


def _kernel(vectors: csr_array) -> Floats:
    """Every dot product. A sparse product costs df² for each term, so common terms go dense."""
    messages = vectors.shape[0]
    by_term = vectors.tocsc()
    is_common = np.diff(by_term.indptr) > _DENSE_SHARE * messages
    rare, common = by_term[:, ~is_common], by_term[:, is_common]
    kernel = (rare @ rare.T).toarray()
    for start in range(0, common.shape[1], _DENSE_COLUMNS_AT_ONCE):
        block = common[:, start : start + _DENSE_COLUMNS_AT_ONCE].toarray()
        kernel += block @ block.T
    return np.ascontiguousarray(kernel, dtype=np.float64)


def _solve(kernel: Floats, is_spam: Labels) -> tuple[Floats, float]:
    """Each message's signed share of the weights, and the bias."""
    machine = SVC(kernel="precomputed").fit(kernel, is_spam)
    coefficients = np.zeros(len(is_spam))
    coefficients[machine.support_] = machine.dual_coef_[0]
    return coefficients, float(machine.intercept_[0])


def _fit_sigmoid(margins: Floats, is_spam: Labels) -> tuple[float, float]:
    """Platt's method. Its targets stop short of 0 and 1, so the slope is always finite."""
    ham, spam = np.bincount(is_spam)
    targets = np.where(is_spam, (spam + 1) / (spam + 2), 1 / (ham + 2))
    sigmoid = LogisticRegression().fit(
        np.tile(margins, 2)[:, np.newaxis],
        np.repeat([True, False], len(margins)),
        sample_weight=_SIGMOID_WEIGHT * np.concatenate([targets, 1 - targets]),
    )
    return max(float(sigmoid.coef_[0, 0]), 0.0), float(sigmoid.intercept_[0])
