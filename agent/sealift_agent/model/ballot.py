"""A choice that the model makes in one token, and how likely it held that token to be."""

from collections.abc import Iterable, Sequence
from string import ascii_uppercase

from sealift_agent.schemas import Json

MOST_CHOICES = 20  # as many tokens as OpenAI-style servers give probabilities for
VERDICT: Json = {
    "type": "object",
    "properties": {
        "choice": {"type": ["string", "null"]},
        "sure": {"type": "boolean"},
        "guess": {"type": ["string", "null"]},
        "confidence": {"type": "number"},
        "probabilities": {"type": "object"},
    },
}


class Ballot:
    """Labels that differ in their first two letters are said as they are. Otherwise each gets a letter."""

    def __init__(self, labels: Sequence[str]) -> None:
        if not 2 <= len(set(labels)) == len(labels) <= MOST_CHOICES:
            raise ValueError(f"a measured choice takes 2 to {MOST_CHOICES} different labels")
        starts = {label[:2].lower() for label in labels}
        self._is_lettered = len(starts) < len(labels) or not all(
            len(start) == 2 and start.isascii() and start.isalpha() for start in starts
        )
        self.marks = dict(zip(labels, ascii_uppercase if self._is_lettered else labels, strict=False))

    @property
    def request(self) -> str:
        if not self._is_lettered:
            return f"Answer with one of: {', '.join(self.marks)}"
        return "\n".join([*(f"{mark}. {label}" for label, mark in self.marks.items()), "Answer with the letter alone."])

    def verdict(self, odds: Iterable[tuple[str, float]], min_confidence: float) -> Json:
        """What the model would rather have said than any label counts for none, so it lowers the confidence."""
        shares = dict.fromkeys(self.marks, 0.0)
        for token, probability in odds:
            for label, mark in self.marks.items():
                shares[label] += probability * self._begins(token.strip(), mark)
        guess = max(shares, key=lambda label: shares[label]) if any(shares.values()) else None
        shares = {label: round(min(share, 1.0), 4) for label, share in shares.items()}
        confidence = max(shares.values())
        is_sure = guess is not None and confidence >= min_confidence
        facts = {"guess": guess, "confidence": confidence, "probabilities": shares}
        return {"choice": guess if is_sure else None, "sure": is_sure} | facts

    def _begins(self, token: str, mark: str) -> bool:
        return token == mark if self._is_lettered else len(token) > 1 and mark.lower().startswith(token.lower())
