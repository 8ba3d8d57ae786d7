// What the QR iterations share. They are real, and work on a vector of matrices or on one.
//
// Each lane has its own active block, and is frozen outside it. So a matrix has the same bits
// among any neighbours.
#pragma once

#include "ops/spectral/matrices.hpp"

namespace cuinv::CUINV_ISA {

template <class T>
INLINE T absolute(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? __builtin_fabsf(x) : __builtin_fabs(x);
  } else {
    return (T)Numbers<ElementOf<T>, 1>(x).magnitude();
  }
}

// A long chain of rotations leaves subnormal entries in the vectors, which matter to no result, and
// which an x86 processor is very slow to make.
class FlushToZero {
#ifdef __SSE2__
 public:
  INLINE explicit FlushToZero(int n) : is_on_(n > 32), own_(is_on_ ? _mm_getcsr() : 0) {
    if (is_on_) _mm_setcsr(own_ | _MM_FLUSH_ZERO_ON);
  }
  INLINE ~FlushToZero() {
    if (is_on_) _mm_setcsr(own_);
  }

 private:
  const bool is_on_;
  const unsigned own_;
#else
 public:
  INLINE explicit FlushToZero(int) {}
#endif
};

template <class Real, bool InLanes>
class Iteration {
 public:
  using R = Numbers<Real, 1>;
  using Reals = typename R::Reals;
  using T = std::conditional_t<InLanes, Reals, Real>;  // scalars have less latency
  using Matrix = Form<R, InLanes>;

  const int n;
  SmallBuffer<T> d, e;  // the diagonal, and the entries beside it
  Matrix values;        // one row, which `sort` fills

  NOINLINE explicit Iteration(int n) : n(n), d(n), e(n), values(1, n), sorted_(n) {}

  static INLINE T narrow(Reals x) {
    if constexpr (InLanes) {
      return x;
    } else {
      return x[0];
    }
  }

  // Sets the first rows and columns of X to the transpose of Z, and the rest to the identity's.
  template <class Wide, class Z = typename Wide::Z>
  NOINLINE static void expand(Wide& x, Matrix& z, Matrix& room) {
    if (!InLanes) room.take_transpose(z);
    x.fill([&, n = z.rows, columns = room.view()](int i, int v) {
      const auto j = Wide::columns_of(v);
      const Z unit = select(j == i, Z::one(), Z{});
      if (i >= n || v >= z.vectors) return unit;
      // A frozen lane's rotations by nothing may have changed the signs of its zeros.
      return select(j < n, Z((InLanes ? z(v, i) : columns(i, v)).part[0] + 0), unit);
    });
  }

 protected:
  static constexpr Real Epsilon = std::numeric_limits<Real>::epsilon();
  // Beside a scaled matrix, anything smaller counts as zero. Its square is a normal number.
  static constexpr Real Floor = sizeof(Real) == 4 ? 0x1p-48 : 0x1p-480;
  // After some sweeps for one value, an iteration settles for the norm's precision. It gives up
  // after so many more.
  static constexpr int LastSweeps = 40;

  // Takes (f, g) to (r, 0), or does nothing unless it is wanted.
  struct Rotation {
    T c, s, r;

    INLINE Rotation(T f, T g, auto is_wanted) {
      const T square = multiply_add(f, f, g * g), root = square_root(square);
      const T inverse = 1 / square;  // which need not wait for the root
      const auto holds = is_wanted & (square > Floor * Floor / 64);
      c = holds ? f * inverse * root : 1, s = holds ? g * inverse * root : 0, r = holds ? root : f;
    }

    // On two rows.
    INLINE void apply(Matrix* z, int i, int j) const {
      if (!z) return;
      const Reals cosine = widen(c), sine = widen(s);
      const auto first = z->view().from(i, 0), second = z->view().from(j, 0);
      for (int v = 0, end = z->vectors; v < end; v++) {
        const Reals x = first(0, v).part[0], y = second(0, v).part[0];
        first.set(0, v, R(multiply_add(sine, y, cosine * x)));
        second.set(0, v, R(multiply_subtract(sine, x, cosine * y)));
      }
    }
  };

  static INLINE Reals widen(T x) { return x - Reals{}; }
  static INLINE T number(int i) { return Real(i) - T{}; }

  // For [[a, b], [b, a + 2 h]], how far below a is the eigenvalue nearer to it: Wilkinson's shift.
  static INLINE T drop(T h, T b) {
    const T square = b * b, root = square_root(multiply_add(h, h, square));
    return square / (h < 0 ? h - root : h + root);
  }

  // Returns the norm. No subnormal value is left, which a frozen lane's neighbours could flush.
  INLINE T prepare() {
    e[n - 1] = T{};
    T norm{};
    for (int i = 0; i < n; i++) {
      d[i] = absolute(d[i]) < std::numeric_limits<Real>::min() ? 0 : d[i];
      norm = maximum(norm, absolute(d[i]) + absolute(e[i]));
    }
    return norm;
  }

  // Sorts d into `values`, and the rows of both matrices with it. Equal values do not move.
  NOINLINE void sort(bool descending, Matrix* first, Matrix* second) {
    Reals* const x = sorted_;
    for (int i = 0; i < n; i++) x[i] = descending ? -widen(d[i]) : widen(d[i]);
    for (int i = 0; i < n; i++) {
      const Reals own = x[i];
      Reals least = own;
      auto partner = typename R::Mask{} + i;
      for (int j = i + 1; j < n; j++) {
        const auto is_less = x[j] < least;
        partner = is_less ? j : partner, least = is_less ? x[j] : least;
      }
      put(values.view(), 0, i, R((descending ? -least : least) + 0));
      if (!any(partner != i)) continue;
      for (int j = i + 1; j < n; j++) x[j] = partner == j ? own : x[j];
      if (first) first->exchange_rows(i, partner, i);
      if (second) second->exchange_rows(i, partner, i);
    }
  }

 private:
  SmallBuffer<Reals> sorted_;
};

}  // namespace cuinv::CUINV_ISA
