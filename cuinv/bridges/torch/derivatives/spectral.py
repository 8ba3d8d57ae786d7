"""What comes from the SVD."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cuinv.bridges.torch.derivatives.algebra import product
from cuinv.bridges.torch.differentiation import Change, Derivative, Recorded


class SingularValues(Derivative):
    """A = U S V^H gives dS = Re diag(U^H dA V). Higher derivatives are those of torch's SVD."""

    def save(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
        return operands

    def backward(self, call: Recorded, g: Tensor) -> Sequence[Change]:
        u, _, vh = torch.linalg.svd(call.saved[0], full_matrices=False)
        return [product(u * g[..., None, :], vh)]

    def tangent(self, call: Recorded, da: Tensor) -> Sequence[Change]:
        u, _, vh = torch.linalg.svd(call.saved[0], full_matrices=False)
        return [(product(u.mH, da) * vh.conj()).sum(-1).real]


class PseudoInverse(Derivative):
    """At constant rank, dX = -X dA X + X X^H dA^H (I - A X) + (I - X A) dA^H X^H X.

    The SVD's own derivative is not finite where singular values repeat, as the identity's do.
    """

    def save(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
        return operands[0], results[0]

    def backward(self, call: Recorded, g: Tensor) -> Sequence[Change]:
        a, x = call.saved
        is_wide = a.shape[-2] < a.shape[-1]
        a, x, g = (
            m.mH if is_wide else m for m in (a, x, g)
        )  # so that every square is the small one
        first, second = product(g.mH, product(x, x.mH)), product(x.mH, product(x, g.mH))
        ga = first - product(a, product(x, first)) + second - product(second, product(x, a))
        ga = ga - product(x.mH, product(g, x.mH))
        return [ga.mH if is_wide else ga]

    def tangent(self, call: Recorded, da: Tensor, *_: None) -> Sequence[Change]:
        a, x = call.saved
        is_wide = a.shape[-2] < a.shape[-1]
        a, x, da = (m.mH if is_wide else m for m in (a, x, da))
        first, second = product(x, x.mH, da.mH), product(da.mH, x.mH, x)
        dx = first - product(first, a, x) + second - product(x, a, second) - product(x, da, x)
        return [dx.mH if is_wide else dx]
