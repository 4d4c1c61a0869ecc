"""Format 1's intervals: ln(time) plus or minus hypot(spread x model error, repetition noise)."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

_TAIL_FREEDOM = 4
_NARROWEST = 1e-9


@dataclass(frozen=True)
class Format1Calibration:
    errors: np.ndarray  # |ln(measured / held out)| / spread, sorted
    noise: np.ndarray  # |ln(run / the median of its configuration)|, sorted

    def half_width(self, spread: np.ndarray, level: float) -> np.ndarray:
        width = np.hypot(spread * _bound(self.errors, level), _bound(self.noise, level))
        return width + spread * _NARROWEST

    def state(self) -> dict[str, Any]:
        return asdict(self)


def _bound(sample: np.ndarray, level: float) -> float:
    """The conformal quantile, with a Student-t tail beyond the largest value."""
    count = len(sample)
    reach = count / (count + 1)
    if level <= reach:
        return float(np.interp(level * (count + 1), np.arange(count + 1), np.append(0, sample)))
    freedom = np.clip(count - 2, 1, _TAIL_FREEDOM)
    scale = max(np.sqrt(np.mean(sample**2)), sample[-1] / -stdtrit(freedom, (1 - reach) / 2))
    return float(scale * -stdtrit(freedom, (1 - level) / 2))
