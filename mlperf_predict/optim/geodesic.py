"""Steps for a single function, where exactness counts for more than speed.

They come from the Jacobian's SVD, which never squares its condition number and serves every damping.
Each is then bent to follow the curve of the residuals (Transtrum and Sethna's geodesic acceleration).
That crosses narrow valleys in far fewer steps, and refuses the leap onto a plateau, where a parameter
no longer matters and so could never come back.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.linalg import vector_norm

Residuals = Callable[[Tensor], Tensor]

_PROBE = 0.1  # the share of a step at which its curvature is measured
_SHARPEST_BEND = 0.75  # acceleration over velocity, beyond which the linearisation says nothing


class Geodesic:
    """The linearisation of a batch of one. Each parameter is damped by the square of its `scale`."""

    def __init__(self, function: Residuals, x: Tensor, jacobian: Tensor, scale: Tensor) -> None:
        self._function, self._jacobian = function, jacobian
        self.x, self.scale, self.residuals = x, scale, function(x)
        self.gradient = (self.residuals @ jacobian)[None]
        self.slopes = vector_norm(jacobian, dim=0)

        # The SVD would raise on NaN. The gradient keeps it, and so stops the loop.
        left, values, right = torch.linalg.svd((jacobian / scale).nan_to_num(0, 0, 0), full_matrices=False)
        resolution = torch.finfo(x.dtype).eps * len(x)
        resolved = values > resolution * values[0]
        self._left, self._values, self._right = left[:, resolved], values[resolved], right[resolved]

        # Norms: of the part of the residuals that a step could remove, and of their rounding error.
        self.removable = float(vector_norm(self.residuals @ self._left))
        self.rounding = resolution * float(vector_norm(jacobian.abs() @ x.abs() + self.residuals.abs()))

    def gauss_newton_step(self) -> Tensor:
        return self._cancel(self.residuals, damping=0.0)

    def step(self, damping: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
        velocity = self._cancel(self.residuals, damping)
        change = self._jacobian @ velocity
        predicted = -change @ (self.residuals + change / 2)

        off_line = self._function(self.x + _PROBE * velocity) - self.residuals - _PROBE * change
        if vector_norm(off_line) <= self.rounding:
            return velocity[None], predicted[None]
        acceleration = self._cancel(2 * off_line / _PROBE**2, damping)
        gentle = vector_norm(acceleration * self.scale) <= _SHARPEST_BEND * vector_norm(velocity * self.scale)
        return torch.where(gentle, velocity + acceleration / 2, torch.nan)[None], predicted[None]

    def _cancel(self, residuals: Tensor, damping: Tensor | float) -> Tensor:
        lengths = (residuals @ self._left) * self._values / (self._values**2 + damping)
        return -(lengths @ self._right) / self.scale
