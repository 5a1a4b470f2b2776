"""Each label's probability for a text, by kernel ridge regression on the examples that are nearest to it.

Only the calibration is fitted in advance, so learning is quick and the number of labels does not matter. Two
texts are similar if their embeddings are, and if they share rare sequences of characters, such as a product's name.
"""

import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sealift_agent.classify.calibration import Calibration, Scores
from sealift_agent.classify.examples import Example, comparable
from sealift_agent.model.embeddings import Vectors, normalized

_NEIGHBOURS = 64
_SPELLING_WEIGHT = 0.2  # in the similarity. The embeddings have the rest.
_KERNEL_SHARPNESS = 2
_RIDGE = 0.1
_SPELLING_WIDTH = 1024
_SPELLING_CHARACTERS = 500  # from the start of a text
_FREQUENCY_BUCKETS = 1 << 18
_CALIBRATION_EXAMPLES = 2000
_BATCH = 100  # examples that are compared with all the others in one pass over their vectors


class Prediction(NamedTuple):
    probabilities: dict[str, float]  # the likeliest first
    nearest: list[Example]  # the nearest first


class Learner:
    def __init__(self, examples: Sequence[Example], labels: Sequence[str], vectors: Vectors) -> None:
        self._examples, self._labels = examples, labels
        numbers = {label: number for number, label in enumerate(self._labels)}
        self._targets = np.array([numbers[each.label] for each in examples])
        self._centre = vectors.mean(axis=0)  # some models put all texts close together
        self._vectors = normalized(vectors - self._centre)

        ngrams = [_ngrams(each.text) for each in examples]
        frequencies = np.bincount(np.concatenate(ngrams) % _FREQUENCY_BUCKETS, minlength=_FREQUENCY_BUCKETS)
        self._rarities = np.log((len(examples) + 1) / (frequencies + 1)) + 1
        self._spellings = np.empty((len(examples), _SPELLING_WIDTH), np.float16)
        for row, hashes in zip(self._spellings, ngrams, strict=True):
            row[:] = self._spelling(hashes)
        scores, truth = self._held_out_scores()
        self._calibration = Calibration(scores, truth)
        self.estimated_accuracy = float((scores.argmax(axis=1) == truth).mean())

    def predict(self, text: str, vector: Vectors) -> Prediction:
        vector = normalized(vector - self._centre)
        neighbours = _highest(self._vectors @ vector, min(_NEIGHBOURS, len(self._vectors)))
        scores = self._scores(vector, self._spelling(_ngrams(text)), neighbours)
        probabilities = self._calibration.probabilities(scores)
        ranked = {self._labels[at]: float(probabilities[at]) for at in np.argsort(-probabilities, kind="stable")}
        return Prediction(ranked, [self._examples[at] for at in neighbours])

    def _scores(self, vector: Vectors, spelling: Vectors, neighbours: NDArray[np.intp]) -> Scores:
        """Each label's score, from about 0 to 1."""
        vectors = np.vstack([self._vectors[neighbours], vector])
        spellings = np.vstack([self._spellings[neighbours], spelling], dtype=np.float32)
        mixed = (1 - _SPELLING_WEIGHT) * (vectors @ vectors.T) + _SPELLING_WEIGHT * (spellings @ spellings.T)
        kernel = np.exp(_KERNEL_SHARPNESS * (mixed - 1))
        weights = np.linalg.solve(kernel[:-1, :-1] + _RIDGE * np.eye(len(neighbours)), kernel[-1, :-1])
        return np.bincount(self._targets[neighbours], weights, len(self._labels)).astype(float)

    def _held_out_scores(self) -> tuple[Scores, NDArray[np.intp]]:
        """The scores that a sample of the examples get from all the others, and their true labels."""
        sample = np.random.default_rng(0).permutation(len(self._targets))[:_CALIBRATION_EXAMPLES]
        count, scores = min(_NEIGHBOURS, len(self._vectors) - 1), []
        for batch in np.split(sample, range(_BATCH, len(sample), _BATCH)):
            for at, similarities in zip(batch, self._vectors[batch] @ self._vectors.T, strict=True):
                similarities[at] = -np.inf
                spelling = self._spellings[at].astype(np.float32)
                scores.append(self._scores(self._vectors[at], spelling, _highest(similarities, count)))
        return np.array(scores), self._targets[sample]

    def _spelling(self, hashes: NDArray[np.uint32]) -> Vectors:
        """TF-IDF of character n-grams, made short with the hashing trick."""
        weights = self._rarities[hashes % _FREQUENCY_BUCKETS] * np.where(hashes >> 31, 1, -1)
        return normalized(np.bincount((hashes >> 20) % _SPELLING_WIDTH, weights, _SPELLING_WIDTH).astype(np.float32))


def _highest(similarities: Vectors, count: int) -> NDArray[np.intp]:
    """Their indexes, the highest first."""
    chosen = np.argpartition(-similarities, count - 1)[:count]
    return chosen[np.argsort(-similarities[chosen])]


def _ngrams(text: str) -> NDArray[np.uint32]:
    """Three to five characters, and in a script such as Chinese also one or two."""
    words = " ".join(["", *re.findall(r"\w+", comparable(text[:_SPELLING_CHARACTERS])), ""])
    sizes = (3, 4, 5) if words.isascii() else (1, 2, 3, 4, 5)
    found = {words[start : start + size] for size in sizes for start in range(len(words) - size + 1)}
    hashes = [zlib.crc32(each.encode()) for each in found if len(each) > 2 or not each.isascii()]
    return np.array(sorted(hashes), np.uint32)
