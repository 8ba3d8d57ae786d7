// The matrices of a decomposition, in either form, and the steps that touch each entry once.
//
// Every step takes its terms in the same order in both forms, so both give the same bits.
#pragma once

#include "core/forms.hpp"
#include "core/tiles.hpp"
#include "ops/factors/factors.hpp"

namespace cuinv::CUINV_ISA {

template <class Z, bool InLanes>
using Form = std::conditional_t<InLanes, Lanes<Z, int, int>, RowMajor<Z>>;

template <class Z, bool InLanes>
using RealForm = Form<Numbers<typename Z::Real, 1>, InLanes>;

// Whether a tall matrix is held as its transpose, so that vectors run down its columns. Those are
// then summed in another order, so lanes never hold it.
template <class Z>
constexpr bool has_long_columns(Index rows, Index columns) {
  return rows >= 256 ? rows >= 4 * columns
                     : rows >= 8 * columns && rows >= 64 && rows * sizeof(Z) / Z::Lanes > 512;
}

// Whether a group of such matrices would stay in the cache. If not, lanes never hold them.
template <class Z>
constexpr bool fits_lanes(Index rows, Index columns) {
  return maximum(rows, columns) < 256 && rows * columns * sizeof(Z) <= 288 << 10;
}

// Returns f.operator()<Z, InLanes>(). `rows` and `columns` are those of an item's largest matrix.
auto with_form_to_decompose(const Matrices& a, Index rows, Index columns, Index count, auto f) {
  return with_numbers(a, [&]<class Z>() {
    const bool is_long =
        has_long_columns<Z>(maximum(a.rows, a.columns), smaller(a.rows, a.columns));
    const bool fills_lanes = rows * columns <= 16 || 3 * count > Z::Lanes;
    return !is_long && fits_lanes<Z>(rows, columns) && fills_lanes
               ? f.template operator()<Z, true>()
               : f.template operator()<Z, false>();
  });
}

// Sets an entry to a number that is the same in every lane, unless there is a matrix in each.
template <class Z, bool InLanes>
INLINE void put(Rows<Z, InLanes> a, int i, int j, Z z) {
  if constexpr (InLanes) {
    a.set(i, j, z);
  } else {
    for (int p = 0; p < Z::Parts; p++) a.address(i, 0, p)[j] = z.part[p][0];
  }
}

template <class Z>
INLINE auto squared_size(Z z) {
  const auto re = z.part[0], im = z.part[Z::Parts - 1];
  return Z::IsComplex ? multiply_add(re, re, im * im) : re * re;
}

// A power of two, as two factors, since it may be out of range.
template <class Z>
class Scale {
  using P = Product<Z>;
  using Mask = typename Z::Mask;

 public:
  // The exponent to which the largest entry is scaled. Sums of squares stay in range, and so do the
  // squares of entries far smaller.
  static constexpr int Target = sizeof(typename Z::Real) == 4 ? 48 : 480;
  // Reflections square nothing unscaled, so for them the largest entry may stay this much higher,
  // which keeps more of the small entries.
  static constexpr int Headroom = sizeof(typename Z::Real) == 4 ? 52 : 516;

  static INLINE Mask exponent_for(Mask largest) {
    return Target + P::Bias - P::shift_right(largest, P::FractionBits);
  }

  INLINE explicit Scale(Mask exponent) {
    exponent = maximum(minimum(exponent, Mask{} + 2 * P::Bias), Mask{} - 2 * P::Bias);
    const Mask half = P::shift_right(exponent + 2 * P::Bias, 1) - P::Bias;
    first_ = P::power_of_two(half), second_ = P::power_of_two(exponent - half);
  }

  INLINE Z operator()(Z z) const { return z.times(first_).times(second_); }
  INLINE auto operator()(typename Z::Reals x) const { return x * first_ * second_; }

 private:
  typename Z::Reals first_, second_;
};

// What `normalize` found and did.
template <class Z>
struct Scaling {
  using Mask = typename Z::Mask;
  Mask excess;  // of the largest entry over the target, as an exponent
  Mask exponent, not_finite, has_nan;

  Scaling() = default;
  INLINE explicit Scaling(Mask largest, int headroom = 0)
      : excess(maximum(Mask{}, minimum(-Scale<Z>::exponent_for(largest), Mask{} + headroom))),
        exponent(Scale<Z>::exponent_for(largest) + excess),
        not_finite(~((typename Z::Reals)largest < typename Z::Real(__builtin_inf()))),
        has_nan((typename Z::Reals)largest != (typename Z::Reals)largest) {}
};

// Returns the greatest `largest_part` in vectors [first, last) of a row. Taking them in pairs
// shortens the chain of dependent instructions.
template <class Z, bool InLanes>
INLINE auto largest_in_row(Rows<Z, InLanes> row, int first, int last) {
  typename Z::Mask largest{};
  for (; first + 4 <= last; first += 4) {
    const auto of_pair = [&](int v) INLINE_LAMBDA {
      return maximum(largest_part(row(0, v)), largest_part(row(0, v + 1)));
    };
    largest = maximum(largest, maximum(of_pair(first), of_pair(first + 2)));
  }
  for (; first < last; first++) largest = maximum(largest, largest_part(row(0, first)));
  return largest;
}

// Calls f(row, vectors) for each row. In lanes there are no gaps, so one call covers them all.
template <class Matrix>
INLINE void for_each_run(Matrix& a, auto f) {
  const auto all = a.view();
  if constexpr (Matrix::Group > 1) {
    f(all, a.rows * a.columns);
  } else {
    for (int i = 0, rows = a.rows, vectors = a.vectors; i < rows; i++) f(all.from(i, 0), vectors);
  }
}

// Replaces each vector x by f(x).
INLINE void transform(auto& a, auto f) {
  for_each_run(a, [&](auto row, int vectors) INLINE_LAMBDA {
    for (int v = 0; v < vectors; v++) row.set(0, v, f(row(0, v)));
  });
}

// Returns the greatest `largest_part` in each matrix.
template <class Matrix, class Mask = typename Matrix::Mask>
NOINLINE Mask find_largest(Matrix& a) {
  Mask largest{};
  for_each_run(a, [&](auto row, int vectors) INLINE_LAMBDA {
    largest = maximum(largest, largest_in_row(row, 0, vectors));
  });
  return Matrix::Group == 1 ? maximum_of_lanes(largest) : largest;
}

// Scales each matrix. One that is not finite becomes zero.
template <class Matrix, class Z = typename Matrix::Z>
NOINLINE Scaling<Z> normalize(Matrix& a, int headroom = 0) {
  const Scaling<Z> found(find_largest(a), headroom);
  transform(a, [scale = Scale<Z>(found.exponent), not_finite = found.not_finite](Z z) {
    return scale(z).zero_where(not_finite);
  });
  return found;
}

template <class Matrix>
NOINLINE void take_transpose(Matrix& to, Matrix& from, bool conjugated = false) {
  to.take_transpose(from);
  if (Matrix::Z::IsComplex && conjugated) transform(to, [](auto z) { return z.conjugate(); });
}

constexpr int Adjoint = Transposed | Conjugated;

// The next three functions are compiled once, and not again for each step of a long formula.
template <class Matrix>
NOINLINE void read(Matrix& to, const typename Matrix::Real* dense) {
  to.read(dense);
}

// C = op(A) B
template <class Matrix>
NOINLINE void set_product(Matrix& c, Matrix& a, int op, Matrix& b, Tile kind = Tile::Product) {
  multiply(c, a.entries().op(op), b, kind);
}

template <class Matrix>
INLINE void subtract_product(Matrix& c, Matrix& a, int op, Matrix& b) {
  set_product(c, a, op, b, Tile::Update);
}

// Makes a Hermitian matrix from one triangle and the real part of the diagonal.
template <class Matrix, class Z = typename Matrix::Z>
NOINLINE void make_hermitian(Matrix& a, bool from_upper, Matrix& room) {
  const auto own = a.view();
  if constexpr (Matrix::Group > 1) {
    for (int i = 0, n = a.rows; i < n; i++) {
      for (int j = 0; j < i; j++)
        from_upper ? own.set(i, j, own(j, i).conjugate()) : own.set(j, i, own(i, j).conjugate());
      if (Z::IsComplex) own.set(i, i, Z(own(i, i).part[0]));
    }
  } else {
    room.take_transpose(a);
    a.fill([=, n = a.columns, mirror = room.view()](int i, int v) {
      const auto j = Matrix::columns_of(v);
      const Z other = select(from_upper ? j < i : j > i, mirror(i, v).conjugate(), own(i, v));
      return select(j < n, select(j == i, Z(own(i, v).part[0]), other), Z{});
    });
  }
}

// Sets C to op(V) diag(w) V^H, exactly Hermitian. It destroys `vh`.
template <class Matrix, class Row>
NOINLINE void set_hermitian_product(Matrix& c, Matrix& v, int op, Row& w, Matrix& vh) {
  vh.fill([&, all = vh.view()](int i, int j) { return all(i, j).times(w(0, i).part[0]); });
  set_product(c, v, op, vh);
  make_hermitian(c, false, vh);
}

// Reads a group as m x k matrices with m >= k: a wide matrix becomes its transpose.
template <class Matrix>
struct Tall : Matrix {
  using Z = typename Matrix::Z;
  const int m, k;
  const bool is_long, is_transposed, is_hermitian;
  Matrix room;

  NOINLINE Tall(const Matrices& given, int options)
      : Tall(given, options, maximum(given.rows, given.columns),
             smaller(given.rows, given.columns)) {}

  NOINLINE auto read_scaled(const typename Matrix::Real* dense, int headroom = 0) {
    if (is_transposed && !is_long) {
      room.read(dense), cuinv::CUINV_ISA::take_transpose<Matrix>(*this, room);
    } else {
      this->read(dense, is_long && !is_transposed);
    }
    if (is_hermitian) make_hermitian<Matrix>(*this, false, room);
    return normalize<Matrix>(*this, headroom);
  }

 private:
  INLINE Tall(const Matrices& given, int options, int m, int k)
      : Matrix(has_long_columns<Z>(m, k) ? k : m, has_long_columns<Z>(m, k) ? m : k),
        m(m),
        k(k),
        is_long(has_long_columns<Z>(m, k)),
        is_transposed(given.rows < given.columns),
        is_hermitian(options & Hermitian),
        room((is_transposed && !is_long) || is_hermitian ? given.rows : 0, given.columns) {}
};

template <class Matrix>
INLINE Index length_of(const Matrix& a) {
  return Index{a.rows} * a.columns * Matrix::Z::Parts;
}

// Writes a group to dense memory, and fills the invalid matrices with NaN.
template <class Matrix, class Z = typename Matrix::Z>
NOINLINE void write_valid(Matrix& a, typename Z::Real* to, typename Z::Mask invalid,
                          bool by_columns = false) {
  a.write(to, by_columns);
  fill_nan_where<Matrix::Group>(invalid, to, length_of(a));
}

// Multiplies a group by 2^exponent, and then writes it as `write_valid` does.
template <class Matrix, class Z = typename Matrix::Z>
NOINLINE void write_unscaled(Matrix& a, typename Z::Real* to, typename Z::Mask exponent,
                             typename Z::Mask invalid, bool by_columns = false) {
  transform(a, [scale = Scale<Z>(exponent)](Z z) { return scale(z) + Z{}; });
  write_valid(a, to, invalid, by_columns);
}

// Turns each column so that its largest entry is real and positive, and each of `others` the
// opposite way. Of entries that are equal but for rounding, the first counts.
template <class Matrix, class Z = typename Matrix::Z>
NOINLINE void apply_sign_rule(Matrix& vectors, Matrix* others) {
  using Real = typename Z::Real;
  constexpr Real Nearly = 1 - 32 * std::numeric_limits<Real>::epsilon();
  const auto x = vectors.view();
  for (int v = 0, rows = vectors.rows; v < vectors.vectors; v++) {
    typename Z::Reals largest{};
    for (int i = 0; i < rows; i++) largest = maximum(largest, squared_size(x(i, v)));
    Z chosen = Z::one();
    typename Z::Mask row{};
    for (int i = rows - 1; i >= 0; i--) {
      const auto is_large = squared_size(x(i, v)) > largest * Nearly;
      chosen = select(is_large, x(i, v), chosen), row = is_large ? i : row;
    }
    const Z phase = Z::IsComplex ? chosen.times(1 / square_root(squared_size(chosen)))
                                 : select(chosen.part[0] < 0, -Z::one(), Z::one());
    for (int i = 0; i < rows; i++) {
      const Z turned = x(i, v) * phase.conjugate() + Z{};  // with no negative zero
      x.set(i, v, select(row == i, Z(turned.part[0]), turned));
    }
    if (!others || v >= others->vectors) continue;
    const auto y = others->view();
    for (int i = 0; i < others->rows; i++) y.set(i, v, y(i, v) * phase + Z{});
  }
}

}  // namespace cuinv::CUINV_ISA
