"""Small nonlinear least-squares problems, many at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

Function = Callable[[Tensor], Tensor]  # (..., inputs) -> (..., outputs)
STEP = 1e-6


def linearize(function: Function, x: Tensor) -> tuple[Tensor, Tensor]:
    """The value at x, (..., outputs), and the Jacobian, (..., outputs, inputs), by differences in one batched call."""
    size = x.shape[-1]
    y = function(x[..., None, :] + STEP * torch.eye(size + 1, size, dtype=x.dtype))
    return y[..., -1, :], (y[..., :-1, :] - y[..., -1:, :]).mT / STEP


def least_squares(residuals: Function, guesses: Tensor, iterations: int) -> Tensor:
    """Levenberg-Marquardt from each row of `guesses`, in steps of at most 1 an input. Returns the best result."""

    def examine(x: Tensor) -> list[Tensor]:
        r, jacobian = linearize(residuals, x)
        return [x, r.square().sum(-1).nan_to_num(torch.inf), jacobian.mT @ r[..., None], jacobian.mT @ jacobian]

    x, cost, slope, curvature = kept = examine(guesses.clone())
    damping = torch.ones_like(cost)
    for _ in range(iterations):
        step = torch.linalg.solve_ex(curvature + torch.diag_embed(damping[:, None].expand_as(x)), slope).result
        tried = examine(x - step[..., 0].nan_to_num().clamp(-1, 1))
        better = tried[1] < cost
        for old, new in zip(kept, tried, strict=True):
            old[better] = new[better]
        damping *= torch.where(better, 0.3, 4.0)
    return x[cost.argmin()]
