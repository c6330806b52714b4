"""Fresh samples of two versions, for the rules in noise.py to draw as they need them."""

from collections.abc import Callable

from .checkout import Checkout
from .settings import Measurement, Metric


class Pairs:
    """The nth sample of the candidate and the nth of the incumbent share a seed."""

    def __init__(
        self,
        metric: Metric,
        candidate: Checkout,
        incumbent: Callable[[], Checkout],
        prefix: str = "",
    ) -> None:
        """`incumbent` is called only when that side is needed, since setting it up takes time."""
        self._metric = metric
        self._candidate_checkout = candidate
        self._incumbent_checkout = incumbent
        self._prefix = prefix
        self.candidate: list[Measurement] = []
        self.incumbent: list[Measurement] = []

    def draw_candidate(self) -> float:
        return self._draw(self._candidate_checkout, "candidate", self.candidate)

    def draw_incumbent(self) -> float:
        return self._draw(self._incumbent_checkout(), "incumbent", self.incumbent)

    def _draw(self, checkout: Checkout, side: str, samples: list[Measurement]) -> float:
        number = len(samples) + 1
        label = f"{self._prefix}{side}-{number}"
        samples.append(checkout.measure(self._metric, label, pair=f"{self._prefix}pair-{number}"))
        return samples[-1].value
