"""Block-tridiagonal systems in plain torch: linear work, in a logarithmic number of batched steps."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

_BEFORE, _AFTER = (0, 0, 0, 0, 1, 0), (0, 0, 0, 0, 0, 1)  # one more block of zeros


def solve_tridiagonal(diagonal: Tensor, upper: Tensor, right: Tensor, invert: Callable[[Tensor], Tensor]) -> Tensor:
    """Solve a symmetric positive definite system by cyclic reduction: eliminate every other block, and recurse.

    Shape:
        `diagonal` (..., n, K, K), `upper` (..., n - 1, K, K) and `right` (..., n, K, R) give (..., n, K, R).
        `invert` inverts a batch of (K, K) blocks.
    """
    count = diagonal.shape[-3]
    if count <= 1:
        return invert(diagonal) @ right
    if count % 2 == 0:  # add a block that is coupled to nothing
        diagonal = torch.cat([diagonal, diagonal[..., :1, :, :]], -3)
        upper, right = pad(upper, _AFTER), pad(right, _AFTER)
    inverse, even_right = invert(diagonal[..., ::2, :, :]), right[..., ::2, :, :]
    into, out_of = upper[..., ::2, :, :], upper[..., 1::2, :, :]  # the couplings of each odd block
    before, after = into.mT @ inverse[..., :-1, :, :], out_of @ inverse[..., 1:, :, :]
    odd = solve_tridiagonal(
        diagonal[..., 1::2, :, :] - before @ into - after @ out_of.mT,
        -after[..., :-1, :, :] @ into[..., 1:, :, :],
        right[..., 1::2, :, :] - before @ even_right[..., :-1, :, :] - after @ even_right[..., 1:, :, :],
        invert,
    )
    even = inverse @ (even_right - pad(into @ odd, _AFTER) - pad(out_of.mT @ odd, _BEFORE))
    return torch.stack([even, pad(odd, _AFTER)], -3).flatten(-4, -3)[..., :count, :, :]
