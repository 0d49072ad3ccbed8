"""The terms of a quadratic model."""

from typing import Any

import torch
from torch import Tensor

from viatorch.jit import inline


@inline
def pair_products(inputs: Any, products: Any) -> None:
    """Fill `products` with inputs[i] * inputs[j] for all j <= i, in the order of `torch.tril_indices`."""
    k = 0
    for i in range(len(inputs)):
        for j in range(i + 1):
            products[k] = inputs[i] * inputs[j]
            k += 1


def quadratic(weights: Tensor, inputs: Tensor) -> Tensor:
    """weights . `pair_products`, in batches."""
    i, j = torch.tril_indices(inputs.shape[-1], inputs.shape[-1])
    return (weights * inputs[..., i] * inputs[..., j]).sum(-1)
