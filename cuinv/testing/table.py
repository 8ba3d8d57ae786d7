"""Each public function's operands, options and right answers. See docs/development.md."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy import linalg as la

from cuinv.arrays import as_tuple
from cuinv.testing import measures
from cuinv.testing import references as ref
from cuinv.testing.measures import Array, entry_error, inverse_error, orthogonality, residual
from cuinv.testing.samples import Sampler, Shape

Residuals = dict[str, Callable[..., float]]  # each takes the operands, and then the results
_REAL_PARTS = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}


@dataclass(frozen=True)
class Case:
    name: str
    kinds: str  # the names of the Sampler's methods that make its operands
    reference: Callable[..., Any] | None  # gives the results, with None for one that is not unique
    options: dict[str, Any] = field(default_factory=dict)
    residuals: Residuals = field(default_factory=dict)
    excess: tuple[int, int] = 0, 0  # how many more rows and columns than n its matrices have
    least: float = 0  # errors are relative to at least this size; 1 suits a logarithm
    raises: bool = False  # whether a matrix of zeros makes it raise
    batched: bool = True
    square: bool = True  # whether the matrices must be square
    wide: bool = True  # if not `square`, whether they may have more columns than rows
    real: bool = False  # whether the matrices must be real
    triangular: bool = False  # whether only one triangle is read
    hermitian: bool = False  # whether the gradient is Hermitian, and holds only in such directions
    one_kernel: bool = False  # whether it is one kernel, to be tried at every n
    by_svd: bool = False  # whether it may hold the error of LAPACK's singular vectors
    differentiable: bool = True  # whether all its results have derivatives at such operands
    lacking: tuple[str, ...] = ()  # the routes that refuse it at any size, or only repeat another
    in_cupy: bool = True  # whether it works on CuPy arrays
    listed: bool = False  # whether its operands go in one list
    vectors: bool = False  # whether its first operand may have one axis
    is_view: bool = False  # whether its result is a view, to which no precision policy applies

    def __str__(self) -> str:
        shape = ["tall"] * any(self.excess[:1]) + ["wide"] * any(self.excess[1:])
        options = (f"{key}={value}" for key, value in self.options.items())
        return "-".join([self.name, *self.kinds.split(), *shape, *options])

    @property
    def is_passed_on(self) -> bool:
        """Whether the array's library does all the work beyond the smallest sizes."""
        return "cusolver" in self.lacking

    @property
    def matrices(self) -> int:
        """The index of the operand that holds the matrices."""
        return int(self.kinds.startswith("sides"))

    def operands(self, batch: Shape, n: int | Shape, dtype: str, **more: Any) -> list[Array]:
        """Makes sample operands. `n` may be a pair of rows and columns. `more` goes to Sampler."""
        dtype = _REAL_PARTS.get(str(dtype), dtype) if self.real else dtype
        rows, columns = n if isinstance(n, tuple) else (n + extra for extra in self.excess)
        sampler = Sampler(batch, rows, columns, measures.widest(dtype), self.options, **more)
        made = [a for kind in self.kinds.split() for a in as_tuple(getattr(sampler, kind)())]
        return [a if a.dtype == np.int32 else a.astype(dtype) for a in made]

    def call(self, module: Any, operands: Iterable[Any], **more: Any) -> tuple[Any, ...]:
        return as_tuple(self.bound(getattr(module, self.name))(*operands, **more))

    def bound(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Returns the function with this row's options, so that it takes the operands alone."""
        if self.listed:
            return lambda *operands, **more: function([*operands], **self.options, **more)
        return partial(function, **self.options)

    def expected(self, operands: Sequence[Array], **more: Any) -> tuple[Any, ...]:
        wide = map(measures.widen, operands)
        info = [np.zeros(operands[0].shape[:-2], np.int32)] * self.name.endswith("_ex")
        if not self.reference:
            return ()
        return *as_tuple(self.bound(self.reference)(*wide, **more)), *info

    def judge(self, operands: Sequence[Array], results: Sequence[Array], n: int) -> float:
        """Returns the worst error as a fraction of that allowed.

        Raises Mismatch if it exceeds 1.
        """
        a, errors = operands[self.matrices], {}
        pairs = zip(results, self.expected(operands), strict=bool(self.reference))
        for i, (found, expected) in enumerate(pairs):
            if expected is not None:
                errors[f"result {i}"] = entry_error(found, expected, n, self.least)
        errors |= {name: f(*operands, *results) for name, f in self.residuals.items() if a.size}
        slack = measures.svd_slack(a.dtype, n) if self.by_svd else 1
        shares = (measures.verify(f"{name} of {self}", a, e / slack) for name, e in errors.items())
        return max(shares, default=0.0)  # an empty matrix has no residuals


def _spectral_residual(a: Array, left: Array, values: Array, right: Array) -> float:
    k = values.shape[-1]
    scaled = measures.widen(left[..., :k]) * measures.widen(values)[..., None, :]
    return residual(a, scaled, right[..., :k, :])


def _eigenpairs(read: Callable[[Array], Array]) -> Residuals:
    return {
        "V W V^H - A": lambda a, w, v: _spectral_residual(read(a), v, w, v.conj().mT),
        "V^H V - I": lambda a, w, v: orthogonality(v),
        "the signs of V": lambda a, w, v: measures.sign_error(v),
    }


def _eig_residual(a: Array, w: Array, v: Array) -> float:
    return residual(measures.widen(v) * measures.widen(w)[..., None, :], a, v)


def _ldl(name: str, hermitian: bool, **more: Any) -> Case:
    def error(a: Array, ld: Array, pivots: Array, *_: Array) -> float:
        measures.expect(pivots.dtype == np.int32, f"the pivots have dtype {pivots.dtype}")
        product = ref.ldl_product(measures.widen(ld), pivots, hermitian)
        whole = ref.symmetric(measures.widen(a), hermitian)
        return entry_error(product.astype(ld.dtype), whole, a.shape[-1])

    residuals: Residuals = {
        "L D L^T - A": error,
        "LD above its diagonal": lambda a, ld, *_: measures.triangularity(ld.mT),
    }
    options = {"hermitian": hermitian}
    return _by_ldl(name, "indefinite", lambda a, **_: (None, None), options, residuals, **more)


_INVERSE: Residuals = {"the inverse": lambda a, x, *_: inverse_error(a, x)}
_SOLUTION: Residuals = {"A X - B": lambda a, b, x, *_: residual(b, a, x)}
_LLH: Residuals = {"L L^H - A": lambda a, root, *_: residual(a, root, root.conj().mT)}
_LU: Residuals = {"L U - A": lambda a, _, *factors: residual(a, *factors)}
_PLU: Residuals = {"P L U - A": residual, "P^H P - I": lambda a, p, *_: orthogonality(p)}
_QR: Residuals = {
    "Q R - A": residual,
    "Q^H Q - I": lambda a, q, r: orthogonality(q),
    "R below its diagonal": lambda a, q, r: measures.triangularity(r),
}
_R: Residuals = {"R below its diagonal": _QR["R below its diagonal"]}
_SVD: Residuals = {
    "U S V^H - A": _spectral_residual,
    "U^H U - I": lambda a, u, s, vh: orthogonality(u),
    "V^H V - I": lambda a, u, s, vh: orthogonality(vh.mT),
    "the signs of V": lambda a, u, s, vh: measures.sign_error(vh.mT),
}
_HERMITIAN: Residuals = {"X - X^H": lambda a, *results: measures.asymmetry(results[-1])}
_POLAR: Residuals = {
    "U H - A": residual,
    "U^H U - I": lambda a, u, h: orthogonality(u),
} | _HERMITIAN
_SPECTRUM: Residuals = {"the values": lambda a, w, *_: measures.spectrum_error(a, w)}
_EIG: Residuals = _SPECTRUM | {
    "A V - V W": _eig_residual,
    "the lengths of V": lambda a, w, v: orthogonality(v.mT[..., None]),
    "the signs of V": lambda a, w, v: measures.sign_error(v),
}
_BY_LOWER = _eigenpairs(lambda a: ref.hermitian(measures.widen(a)))
_BY_UPPER = _eigenpairs(lambda a: ref.hermitian(measures.widen(a).conj().mT))

_TALL, _WIDE = (2, 0), (0, 2)
_REDUCED = {"full_matrices": False}
_RIGHT, _ADJOINT, _UNPIVOTED = {"left": False}, {"adjoint": True}, {"pivot": False}
_LOWER, _UPPER, _UNIT = {"upper": False}, {"upper": True}, {"unitriangular": True}

_raising, _any_shape = partial(Case, raises=True), partial(Case, square=False)
_one_triangle, _logarithm = partial(Case, triangular=True), partial(Case, least=1)
_lower_half = partial(_one_triangle, lacking=("cublas", "magma"))
_hermitian = partial(_lower_half, hermitian=True)
_oblong = partial(_any_shape, lacking=("cublas", "magma"))
_by_svd = partial(_oblong, by_svd=True)
_reflections = partial(_oblong, "householder_product", triangular=True)
_of_a_matrix = partial(Case, lacking=("cublas", "magma"))
_of_values = partial(_hermitian, residuals=_HERMITIAN, one_kernel=True)
_passed_on = partial(Case, lacking=("cusolver", "cublas", "magma"))
_by_ldl = partial(_passed_on, triangular=True, differentiable=False, in_cupy=False)
_of_entries = partial(_passed_on, square=False)
_of_vectors = partial(_of_entries, vectors=True)

# A function's first row is the one that is timed, and that serves the tests which need only one.
CASES = [
    *[_raising(name, "general", la.inv, {}, _INVERSE) for name in ("inv", "inverse")],
    Case("inv_ex", "general", la.inv, {}, _INVERSE),
    _raising("solve", "general sides", ref.solve, {}, _SOLUTION, one_kernel=True),
    _raising("solve", "general vectors", ref.solve),
    _raising("solve", "general sides", ref.solve, _RIGHT),
    Case("solve_ex", "general sides", ref.solve, {}, _SOLUTION),
    *[Case("safe_inv", "general", ref.safe_inv, options) for options in ({}, {"ridge": 0.25})],
    Case("safe_inv", "general", ref.safe_inv, {"ridge": 0.25, "equilibrate": True}),
    _hermitian("spd_inv", "positive", la.inv, raises=True, one_kernel=True),
    _logarithm("solve_slogdet", "general sides", ref.solve_slogdet, raises=True, one_kernel=True),
    _logarithm("solve_slogdet", "general vectors", ref.solve_slogdet, raises=True),
    _any_shape("lu_factor", "general", ref.lu_factor, raises=True, one_kernel=True),
    _any_shape("lu_factor", "dominant", ref.lu_factor, _UNPIVOTED, raises=True, lacking=("magma",)),
    _any_shape("lu_factor_ex", "general", ref.lu_factor),
    _oblong("lu_factor_ex", "general", ref.lu_factor, excess=_TALL),
    _any_shape("lu", "general", ref.lu, {}, _PLU, one_kernel=True),
    _any_shape("lu", "dominant", ref.lu, _UNPIVOTED, _LU, lacking=("magma",)),
    *[_oblong("lu", "general", ref.lu, {}, _PLU, excess) for excess in (_TALL, _WIDE)],
    _oblong("lu", "dominant", ref.lu, _UNPIVOTED, _LU, excess=_WIDE),
    *[
        Case("lu_solve", "factors sides", ref.lu_solve, options, one_kernel=not options)
        for options in ({}, _ADJOINT, _RIGHT, _RIGHT | _ADJOINT)
    ],
    Case("det", "general", la.det, one_kernel=True),
    _logarithm("slogdet", "general", la.slogdet, one_kernel=True),
    _logarithm("logdet", "dominant", lambda a: np.log(la.det(a))),
    _hermitian("cholesky", "positive", la.cholesky, {}, _LLH, raises=True, one_kernel=True),
    _hermitian("cholesky", "positive", la.cholesky, _UPPER, raises=True),
    _hermitian("cholesky_ex", "positive", la.cholesky, {}, _LLH),
    _one_triangle(
        "cholesky_inverse", "root", ref.cholesky_inverse, _LOWER, raises=True, one_kernel=True
    ),
    _one_triangle("cholesky_inverse", "root", ref.cholesky_inverse, _UPPER, raises=True),
    _one_triangle("cholesky_solve", "sides root", ref.cholesky_solve, _LOWER, one_kernel=True),
    _one_triangle("cholesky_solve", "sides root", ref.cholesky_solve, _UPPER),
    _one_triangle("solve_triangular", "positive sides", ref.substitute, _LOWER, one_kernel=True),
    *[
        _one_triangle("solve_triangular", "dominant sides", ref.substitute, o)
        for o in (_UPPER, _LOWER | _UNIT, _RIGHT | _LOWER, _RIGHT | _UPPER, _RIGHT | _UPPER | _UNIT)
    ],
    *[_raising("matrix_power", "general", la.matrix_power, {"n": n}) for n in (-3, -1)],
    *[Case("matrix_power", "general", la.matrix_power, {"n": n}) for n in (0, 1, 6)],
    *[Case("cond", "general", ref.cond, {"p": p}) for p in (1, -np.inf, "fro", "nuc")],
    *[_any_shape("cond", "general", ref.cond, {"p": p}, excess=(1, 0)) for p in (None, -2)],
    _by_svd("pinv", "general", ref.pinv, excess=_TALL, one_kernel=True),
    _by_svd("pinv", "general", ref.pinv, excess=_WIDE),
    _by_svd("pinv", "deficient", ref.pinv, differentiable=False),
    _lower_half("pinv", "indefinite", ref.pinv, {"hermitian": True}, by_svd=True),
    _oblong("matrix_rank", "deficient", ref.matrix_rank, differentiable=False, one_kernel=True),
    _lower_half(
        "matrix_rank",
        "indefinite",
        ref.matrix_rank,
        {"hermitian": True, "atol": 0.8},
        differentiable=False,
    ),
    _by_svd("lstsq", "general sides", ref.lstsq, excess=_TALL, one_kernel=True),
    # A residual is a difference, so its error goes by the size of B.
    _by_svd("lstsq", "general sides", ref.lstsq, {"driver": "gels"}, excess=_TALL, least=1),
    _by_svd("lstsq", "general vectors", ref.lstsq, {"driver": "gelsd"}, excess=_WIDE),
    _by_svd("lstsq", "deficient sides", ref.lstsq, {"driver": "gelss"}, differentiable=False),
    _hermitian("eigh", "indefinite", ref.eigh, {}, _BY_LOWER, one_kernel=True),
    _hermitian("eigh", "separated", ref.eigh, {"UPLO": "U"}, _BY_UPPER),
    _hermitian("eigvalsh", "indefinite", la.eigvalsh, one_kernel=True),
    _hermitian("eigvalsh", "separated", la.eigvalsh, {"UPLO": "U"}),
    _by_svd("svd", "separated", ref.svd, _REDUCED, _SVD, one_kernel=True),
    *[_by_svd("svd", "separated", ref.svd, _REDUCED, _SVD, excess) for excess in (_TALL, _WIDE)],
    # Of the columns that complete a basis, only the span has a derivative.
    *[
        _by_svd("svd", "separated", ref.svd, {}, _SVD, excess, differentiable=False)
        for excess in (_TALL, _WIDE)
    ],
    _oblong("svdvals", "separated", la.svdvals, one_kernel=True),
    _oblong("svdvals", "separated", la.svdvals, excess=_WIDE),
    _oblong("qr", "general", ref.qr, {}, _QR, one_kernel=True),
    *[_oblong("qr", "general", ref.qr, {}, _QR, excess) for excess in (_TALL, _WIDE)],
    _oblong("qr", "general", ref.qr, {"mode": "complete"}, _QR, _TALL, differentiable=False),
    _oblong("qr", "general", ref.qr, {"mode": "r"}, _R, _TALL),
    _reflections("reflectors", ref.householder_product, excess=_TALL, one_kernel=True),
    _reflections("few_reflectors", ref.householder_product),
    _of_a_matrix("matrix_exp", "general", ref.matrix_exp, one_kernel=True),
    _by_svd("polar", "general", ref.polar, {}, _POLAR, one_kernel=True, wide=False),
    _by_svd("polar", "general", ref.polar, {}, _POLAR, _TALL, wide=False),
    _of_a_matrix(
        "nearest_rotation",
        "mirrored",
        ref.nearest_rotation,
        by_svd=True,
        real=True,
        one_kernel=True,
    ),
    _of_values("matrix_sqrth", "spread", ref.of_eigenvalues(np.sqrt)),
    _of_values("matrix_logh", "spread", ref.of_eigenvalues(np.log), least=1),
    _of_values("matrix_exph", "indefinite", ref.of_eigenvalues(np.exp)),
    _of_values("matrix_powerh", "spread", ref.of_eigenvalues(np.power), {"p": -0.25}),
    _hermitian("matrix_powerh", "indefinite", ref.of_eigenvalues(np.power), {"p": 3}),
    _passed_on("eig", "nonnormal", lambda a: (None, None), {}, _EIG),
    _passed_on("eigvals", "nonnormal", lambda a: None, {}, _SPECTRUM),
    _ldl("ldl_factor", hermitian=False, raises=True),
    _ldl("ldl_factor_ex", hermitian=True),
    *[
        _by_ldl("ldl_solve", "ldl_factors sides", ref.ldl_solve, {"hermitian": hermitian})
        for hermitian in (False, True)
    ],
    *[_of_entries("matrix_norm", "separated", ref.norm, {"ord": p}) for p in (2, "nuc")],
    _of_entries("matrix_norm", "general", ref.norm, excess=_WIDE),
    _of_entries("matrix_norm", "general", ref.norm, {"ord": np.inf}, excess=_TALL),
    _of_entries("norm", "general", ref.norm, {"dim": (-2, -1)}),
    _of_entries("norm", "general", ref.norm, {"ord": 1, "dim": (-1, -2), "keepdim": True}),
    *[_of_vectors("vector_norm", "general", ref.norm, {"ord": p, "dim": -1}) for p in (2, 0.5)],
    _of_vectors("matmul", "general sides", lambda a, b: a @ b, square=True),
    _of_vectors("multi_dot", "chain", la.multi_dot, square=True, batched=False, listed=True),
    _of_vectors("vecdot", "dominant positive", np.vecdot, square=True),
    _of_vectors("cross", "triples", la.cross),
    _of_vectors("vander", "general", ref.vander, {"N": 4}),
    _of_entries("diagonal", "general", la.diagonal, {"offset": -1}, is_view=True),
    _raising("tensorinv", "tensor", la.tensorinv, batched=False),
    _raising("tensorsolve", "tensor_equation", la.tensorsolve, batched=False),
]
FIRST = {case.name: next(c for c in CASES if c.name == case.name) for case in CASES}
