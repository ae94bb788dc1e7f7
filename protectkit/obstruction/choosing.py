"""The two choices that are made on validation data: where the owner stops, and the learner's best rate."""

from collections.abc import Callable
from dataclasses import dataclass

from protectkit.interfaces.errors import Diverged

_MOST_HALVINGS = 7
_RATE_STEP, _MOST_RATE_STEPS = 5, 5
_CLEARLY_WORSE = 0.02


@dataclass(frozen=True)
class Stop:
    position: float
    """In rounds. 1.25 is a quarter of the way from the weights after one round to those after two."""
    budget_reached: bool


def stop_within(budget: float, collateral: Callable[[float], float], rounds: int, refinements: int) -> Stop:
    """The last position before `collateral` first passes `budget`."""

    def passes(position: float) -> bool:
        return collateral(position) > budget + 1e-9

    beyond: float | None = next((position for position in range(1, rounds + 1) if passes(position)), None)
    if beyond is None:
        return Stop(rounds, budget_reached=False)
    within = beyond - 1
    for halvings in range(max(refinements, _MOST_HALVINGS)):
        # A first round that overshoots by far gets more halvings, so that it is not judged by the original weights.
        if halvings >= refinements and within:
            break
        middle = (within + beyond) / 2
        within, beyond = (within, middle) if passes(middle) else (middle, beyond)
    return Stop(within, budget_reached=True)


def best_multiple(score: Callable[[float], float]) -> float:
    """The multiple of a learning rate, in powers of five, with the highest `score`.

    An obstruction often holds over several rates and then gives way, so the climb ends only where it clearly falls.
    """
    scores = {1.0: score(1.0)}

    def tried(multiple: float) -> float:
        try:
            scores[multiple] = score(multiple)
        except Diverged:
            return -1
        return scores[multiple]

    for power in range(1, _MOST_RATE_STEPS + 1):
        if tried(float(_RATE_STEP**power)) < max(scores.values()) - _CLEARLY_WORSE:
            break
    for power in range(1, _MOST_RATE_STEPS + 1):
        if max(scores, key=scores.__getitem__) != 1 / _RATE_STEP ** (power - 1):
            break
        tried(1 / _RATE_STEP**power)
    return max(scores, key=scores.__getitem__)
