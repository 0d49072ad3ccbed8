"""The terms of a quadratic model."""

from typing import Any

from viatorch.jit import inline


@inline
def pair_products(inputs: Any, products: Any) -> None:
    """Fill `products` with inputs[i] * inputs[j] for all j <= i, in the order of `torch.tril_indices`."""
    k = 0
    for i in range(len(inputs)):
        for j in range(i + 1):
            products[k] = float(inputs[i]) * float(inputs[j])
            k += 1
