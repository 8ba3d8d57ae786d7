"""The hard cases of LAPACK's acceptance test for an inverse, and some from computer vision."""

import numpy as np

from support.matrices import norm

EXTENDED = {"f": np.longdouble, "c": np.clongdouble}


def families(n, dtype, count):
    """A dictionary of batches, in double precision."""
    rng, limits = np.random.default_rng(n), np.finfo(dtype)
    eps, small = float(limits.eps), float(limits.tiny) / float(limits.eps) / 4

    def gaussian(*shape):
        x = rng.standard_normal((count, *shape))
        return x + 1j * rng.standard_normal(x.shape) if limits.dtype != dtype else x

    def with_singular_values(values):
        left, right = (np.linalg.qr(gaussian(n, n)).Q for _ in range(2))
        return left * values @ right

    def between(limit, *shape):
        """Log-uniform between 1 / limit and limit."""
        return limit ** rng.uniform(-1, 1, (count, *shape))

    found = {"gaussian": gaussian(n, n)}
    ramp = np.linspace(0, 1, n)
    for cond in (1e2, eps**-0.5, 0.1 / eps):
        for name, powers in (
            ("geometric", ramp),
            ("one small", ramp == 1),
            ("one large", ramp > 0),
        ):
            found[f"{name}, condition {cond:.0e}"] = with_singular_values((1 / cond) ** powers)

    phases = np.sign(gaussian(n, 1))
    triangle = np.linalg.qr(with_singular_values(1e-2**ramp)).R
    benign = with_singular_values(0.5**ramp)
    found |= {
        "diagonal": np.eye(n) * phases * between(1e3, n, 1),
        "diagonal, full range": np.eye(n) * phases * between(small, n, 1),
        "upper triangular": triangle,
        "lower triangular": triangle.mT,
        "permutation": np.eye(n)[rng.random((count, n)).argsort()],
        "near underflow": benign * small,
        "near overflow": benign / small,
        "any scale": benign * between(small, 1, 1),
        "row scaled": benign * between(eps**-0.5, n, 1),
        "column scaled": benign * between(eps**-0.5, 1, n),
    }
    for name, factor in {"zero": 0, "tiny": eps}.items() if n > 1 else ():
        found[f"{name} leading entry"] = a = gaussian(n, n)
        a[:, 0, 0] *= factor
    if n == 4:
        found["rigid pose"] = a = np.tile(np.eye(4), (count, 1, 1))
        a[:, :3, :3] = np.linalg.qr(rng.standard_normal((count, 3, 3))).Q
        a[:, :3, 3] = rng.standard_normal((count, 3)) * 10 ** rng.uniform(2, 7, (count, 1))
        found["rigid pose, transposed"] = a.mT
    if n in (3, 4):
        found["pinhole intrinsics"] = a = np.tile(np.eye(n), (count, 1, 1))
        a[:, [0, 1], [0, 1]] = 10 ** rng.uniform(2, 4.5, (count, 1)) * between(1.1, 2)
        a[:, 0, 1] = rng.standard_normal(count)
        a[:, :2, 2] = rng.uniform(100, 4000, (count, 2))
    return found


def reference_inverse(a):
    """Textbook elimination on [A | I], in the precision of `a`."""
    count, n, _ = a.shape
    both, items = np.concatenate([a, np.broadcast_to(np.eye(n), a.shape)], axis=2), np.arange(count)
    for k in range(n):
        best = k + abs(both[:, k:, k]).argmax(axis=1)
        both[items, k], both[items, best] = both[items, best], both[items, k]
        row = both[:, k] / both[:, k, k, None]
        both -= both[:, :, k, None] * row[:, None]
        both[:, k] = row
    return both[:, :, n:]


def lapack_ratio(a, x):
    """Per matrix, the worse of the residual and the forward error, in units that LAPACK expects.

    The residual is xGET03's, |XA - I| / (n u |A| |X|), with u the unit roundoff.
    """
    n, roundoff = a.shape[-1], np.finfo(a.dtype).eps / 2
    a, x = (m.astype(EXTENDED[m.dtype.kind]) for m in (a, x))
    exact = reference_inverse(a)
    residual = norm(x @ a - np.eye(n)) / (norm(a) * norm(x))
    forward = norm(x - exact) / norm(exact) / (norm(a) * norm(exact))
    return np.maximum(residual, forward) / (n * roundoff)
