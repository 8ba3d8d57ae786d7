// The QR factorisation of matrices with a few short columns, one matrix in each lane. With the
// number of columns known, a reflection takes them all together, and its sums stay in registers.
#pragma once

#include "ops/spectral/reflector.hpp"

namespace cuinv::CUINV_ISA {

// The steps for one group. They work on A in place, and leave the vectors below its diagonal.
template <class Z, int N>
class NarrowQr {
 public:
  using Matrix = Form<Z, true>;

  INLINE explicit NarrowQr(Matrix& a) : m_(a.rows), a_(reinterpret_cast<Row*>(&a[0])) {}

  template <int C>
  INLINE Reflector<Z> make_reflector() const {
    typename Z::Mask largest{};
    for (int i = C + 1; i < m_; i++) largest = maximum(largest, largest_part(a_[i][C]));
    return {a_[C][C], largest, [&](auto scale) INLINE_LAMBDA {
              typename Z::Reals sum{};
              for (int i = C; i < m_; i++) sum += squared_size(a_[i][C].times(scale));
              return sum;
            }};
  }

  // Applies column C's reflection, and moves row C to R. Its tau takes the place of the diagonal.
  template <int C>
  INLINE void eliminate(const Reflector<Z> h, Matrix& r) {
    Row& of_r = reinterpret_cast<Row*>(&r[0])[C];
    reflect<C>(h.tau.conjugate(), [&](Z x) INLINE_LAMBDA { return h.entry_of_v(x); });
    for_each_constant<N>([&](int j) INLINE_LAMBDA {
      of_r[j] = j < C ? Z{} : j == C ? Z(h.beta) : a_[C][j];
      if (j >= C) a_[C][j] = j == C ? h.tau : Z{};
    });
  }

  // Makes the columns from C on those of H_C H_(C+1) ... The later ones must be expanded already.
  template <int C>
  INLINE void expand() {
    const Z tau = a_[C][C], factor = -tau;
    reflect<C>(tau, [](Z v) INLINE_LAMBDA { return v; });
    a_[C][C] = factor + Z::one();
    for (int i = C + 1; i < m_; i++) {
      Z entry{};  // so that no zero is negative
      entry.add_product(a_[i][C], factor), a_[i][C] = entry;
    }
  }

 private:
  using Row = Z[N];

  // Multiplies the columns beyond C by I - tau v v^H. Column C becomes v, entry by entry.
  template <int C>
  INLINE void reflect(Z tau, auto entry_of_v) {
    const auto for_each_later = [](auto f) INLINE_LAMBDA {
      for_each_constant<N - 1 - C>([&](int j) INLINE_LAMBDA { f(C + 1 + j); });
    };
    Z found[N];
    for_each_later([&](int j) INLINE_LAMBDA { found[j] = -a_[C][j]; });
    for (int i = C + 1; i < m_; i++) {
      const Z v = a_[i][C] = entry_of_v(a_[i][C]);
      for_each_later([&](int j)
                         INLINE_LAMBDA { found[j].template subtract_product<true>(v, a_[i][j]); });
    }
    for_each_later(
        [&](int j) INLINE_LAMBDA { found[j] = found[j] * tau, a_[C][j] = a_[C][j] + found[j]; });
    for (int i = C + 1; i < m_; i++) {
      const Z v = a_[i][C];
      for_each_later([&](int j) INLINE_LAMBDA { a_[i][j].add_product(v, found[j]); });
    }
  }

  const int m_;
  Row* const a_;
};

// Whether NarrowQr factors such a matrix. The batch must not affect this choice, since NarrowQr
// sums in an order of its own.
constexpr bool is_narrow(Index rows, Index columns) {
  return columns >= 2 && columns <= LargestUnrolled && rows >= columns && rows <= 12;
}

// A short reflection mostly waits for its own root and divisions. So several groups take each step
// in turn, and the processor overlaps them.
constexpr int NarrowGroups = 2;

// Sets each group's R, and replaces its A by Q if that is wanted.
template <class Z>
NOINLINE void factor_narrow(Form<Z, true>* a, Form<Z, true>* r, int groups, bool with_q) {
  with_size(a->columns, [&]<class Size>(Size) INLINE_LAMBDA {
    if constexpr (constexpr int N = Known<Size>; N > 0) {
      using Qr = NarrowQr<Z, N>;
      for_each_constant<N>([&]<class C>(C c) INLINE_LAMBDA {
        Reflector<Z> h[NarrowGroups];
        for (int g = 0; g < groups; g++) h[g] = Qr(a[g]).template make_reflector<C::value>();
        for (int g = 0; g < groups; g++) {
          // These run ahead of the bursts that `read` and `write` ask for, since long ones stall.
          if (a->rows * N * sizeof(Z) >= 1024)
            a[g].prefetch_share(c, 2 * PrefetchBytes), r[g].prefetch_share(c, 2 * PrefetchBytes);
          Qr(a[g]).template eliminate<C::value>(h[g], r[g]);
        }
      });
      for_each_constant<N>([&]<class Step>(Step) INLINE_LAMBDA {
        for (int g = 0; with_q && g < groups; g++) Qr(a[g]).template expand<N - 1 - Step::value>();
      });
    }
  });
}

template <class Z>
Index narrow_qr(const Job& job, bool with_q, Index first, Index last) {
  using Real = typename Z::Real;
  const int m = job.operands[0].rows, n = job.operands[0].columns;
  const int groups = last - first > Z::Lanes ? NarrowGroups : 1;
  Form<Z, true> a[NarrowGroups] = {{m, n}, {m, n}}, r[NarrowGroups] = {{n, n}, {n, n}};
  const Index of_a = length_of(*a), of_r = length_of(*r);
  const auto run = [&](Chunk, const Real* in, Real* to_q, Real* to_r) {
    Scaling<Z> scalings[NarrowGroups];
    for (int g = 0; g < groups; g++) a[g].read(in + g * Z::Lanes * of_a);
    for (int g = 0; g < groups; g++) scalings[g] = normalize(a[g], Scale<Z>::Headroom);
    factor_narrow<Z>(a, r, groups, with_q);
    for (int g = 0; g < groups; g++) {
      const auto invalid = scalings[g].not_finite;
      write_unscaled(r[g], to_r + g * Z::Lanes * of_r, -scalings[g].exponent, invalid);
      if (with_q) write_valid(a[g], to_q + g * Z::Lanes * of_a, invalid);
    }
    return 0;
  };
  return for_each_group(first, last, groups * Z::Lanes, run, Input<Real>{job.operands[0]},
                        result_if<Real>(with_q, job, 0, of_a),
                        Output<Real>{job.results[with_q], of_r});
}

}  // namespace cuinv::CUINV_ISA
