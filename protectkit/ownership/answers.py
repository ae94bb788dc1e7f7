"""Whatever a suspect answers, as probabilities of the owner's classes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from protectkit.interfaces.errors import InputError
from protectkit.ownership.classes import ClassMap

_LABEL_KEYS = ("label", "class", "class_name", "name", "prediction")
_SCORE_KEYS = ("score", "probability", "prob", "confidence")
_VECTOR_KEYS = ("probabilities", "probs", "logits", "scores")
_ROUNDING = 0.02


def _first(record: Mapping[Any, Any], keys: tuple[str, ...]) -> Any:
    return next((record[key] for key in keys if key in record), None)


def _plain(value: Any) -> Any:
    if isinstance(value, Tensor):
        return (value.float() if value.is_floating_point() else value).detach().cpu().numpy()
    return value


def rows_of(raw: Any) -> Any:
    """One answer an image, in an array or a list."""
    if isinstance(raw, tuple) and hasattr(raw, "indices") and hasattr(raw, "values"):  # From torch's topk or max.
        return _plain(raw.indices)
    if isinstance(raw, Mapping):
        raw = next((raw[key] for key in (*_VECTOR_KEYS, "predictions", "outputs", "labels") if key in raw), raw)
    raw = _plain(getattr(raw, "logits", raw))
    if isinstance(raw, np.ndarray) and raw.ndim:
        return raw if raw.dtype.kind in "fiub" else raw.astype(str).tolist()
    if not isinstance(raw, list | tuple):
        raise InputError(f"The suspect answered with a {type(raw).__name__}, not with one answer for each image.")
    return [row.tolist() if hasattr(row, "tolist") else row for row in raw]


def _ranked(row: Any) -> list[tuple[Any, Any]]:
    """(label, score) pairs, best first, with `None` where there is no score."""
    if isinstance(row, Mapping):
        if (label := _first(row, _LABEL_KEYS)) is not None:
            return [(label, _first(row, _SCORE_KEYS))]
        return list(row.items())
    if not isinstance(row, list | tuple):
        return [(row, None)]
    if len(row) == 2 and isinstance(row[0], str) and isinstance(row[1], float):
        return [(row[0], row[1])]
    return [pair for entry in row for pair in _ranked(entry)]


def _numbers(rows: Any) -> np.ndarray | None:
    if not isinstance(rows, np.ndarray):
        rows = [(_first(row, _VECTOR_KEYS) or row) if isinstance(row, Mapping) else row for row in rows]
        try:
            rows = np.asarray(rows)
        except ValueError:
            return None
    return rows if rows.dtype.kind in "fiub" else None


def _require_finite(values: np.ndarray) -> None:
    # Minus infinity is the logarithm of a probability of 0.
    if not (values < np.inf).all() or np.isneginf(values).all(1).any():
        raise InputError("The suspect answered with NaN or infinity.")


class AnswerReader:
    """Whether scores are logits, shares or percentages is read from the first answers, so all are treated alike."""

    def __init__(self, classes: ClassMap) -> None:
        self.classes = classes
        self.unknown: dict[str, None] = {}
        """Names that the suspect gave and that mean no class of the dataset."""
        self._whole: float | None = None

    def __call__(self, rows: Any, count: int) -> Tensor:
        if len(rows) != count:
            raise InputError(f"The suspect gave {len(rows)} answers for {count} images.")
        values = _numbers(rows)
        if values is None:
            found = self._from_lists(list(map(_ranked, rows)))
        else:
            found = self._from_numbers(values.reshape(count, -1))
        return torch.from_numpy(found[:, :-1]).float()

    def _shares(self, scores: np.ndarray, complete: bool = True) -> np.ndarray:
        _require_finite(scores)
        fits = [whole for whole in (1, 100) if scores.min() >= 0 and scores.max() <= whole * (1 + _ROUNDING)]
        if self._whole is None:
            # A top-k list need not add up, but some of its answers come near.
            sums = scores.sum(1) if complete else scores.sum(1).max()
            percentages = 100 in fits and np.allclose(sums, 100, _ROUNDING if complete else 0.5)
            self._whole = 1 if 1 in fits else 100 if percentages else 0
        if self._whole and self._whole not in fits:
            raise InputError("The suspect answered with probabilities at first, and then with values that are none.")
        return scores / self._whole if self._whole else softmax(scores, axis=1)

    def _from_numbers(self, values: np.ndarray) -> np.ndarray:
        width, theirs = values.shape[1], len(self.classes.theirs)
        _require_finite(values)
        whole_numbers = values.dtype.kind != "f" or (width == 1 and not (values % 1).any())
        if width == 1 and theirs == 2 and values.dtype.kind == "f":
            # One output for two classes: the probability of the second, or its logit.
            second = self._shares(np.hstack([np.zeros_like(values), values]))[:, 1:]
            return self._ours(np.hstack([1 - second, second]))
        ranking = np.sort(values, axis=1)
        distinct = width == 1 or (np.diff(ranking).all() and 0 <= ranking.min() <= ranking.max() < theirs)
        if whole_numbers and distinct and not width == theirs == 2:  # There, 1 and 0 are more likely one-hot.
            return self._from_lists([[(label, None) for label in row] for row in values.astype(int).tolist()])
        if width != theirs:
            raise InputError(
                f"The suspect gave {width} scores for an image, and {theirs} classes were expected. Name its classes,"
                " in the order of its outputs, with --classes."
            )
        return self._ours(self._shares(values.astype(np.float32)))

    def _ours(self, shares: np.ndarray) -> np.ndarray:
        found = torch.zeros(len(shares), len(self.classes.ours) + 1)
        return found.index_add_(1, torch.from_numpy(self.classes.columns), torch.from_numpy(shares).float()).numpy()

    def _from_lists(self, rows: list[list[tuple[Any, Any]]]) -> np.ndarray:
        if not all(rows):
            raise InputError("The suspect gave an empty answer.")
        columns = np.zeros((len(rows), max(map(len, rows))), np.int64)
        scores, given = np.zeros(columns.shape), np.zeros(columns.shape, bool)
        scored = all(score is not None for row in rows for _, score in row)
        for number, row in enumerate(rows):
            for rank, (label, score) in enumerate(row):
                if scored and not isinstance(score, int | float):
                    raise InputError("The suspect gave a score that is not a number.")
                columns[number, rank], given[number, rank] = self.classes.column_of(label), True
                scores[number, rank] = score if scored else 0.5**rank
                if isinstance(label, str) and not self.classes.knows(label) and not label.isdecimal():
                    self.unknown[label] = None
        scores = self._shares(scores, complete=False) * given if scored else scores / scores.sum(1, keepdims=True)
        found = np.zeros((len(rows), len(self.classes.ours) + 1))
        np.add.at(found, (np.arange(len(rows))[:, None], columns), scores)
        return found
