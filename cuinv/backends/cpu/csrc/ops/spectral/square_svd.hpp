// A = U S W^T for a square matrix that has been scaled, by way of a bidiagonal one.
#pragma once

#include "ops/spectral/bidiagonal.hpp"
#include "ops/spectral/iteration.hpp"
#include "ops/spectral/reflections.hpp"

namespace cuinv::CUINV_ISA {

template <class Z, bool InLanes>
class SquareSvd {
  using Matrix = Form<Z, InLanes>;
  using Core = Iteration<Bidiagonal, RealForm<Z, InLanes>>;

 public:
  NOINLINE SquareSvd(int n, bool with_vectors)
      : n_(n), core_(n, with_vectors), down_(n, n, 0, n), across_(n - 1, n, 1, n) {}

  // Destroys A.
  NOINLINE void reduce(Matrix& a) {
    for (int c = 0; c < n_; c++) {
      core_.d[c] = Core::narrow(down_.make(c, a.entries()));
      if (c + 1 == n_) break;
      down_.reflect(c, true, a, c + 1, n_);
      core_.e[c] = Core::narrow(across_.make(c, a.entries().op(Transposed)));
      if (Z::IsComplex || c + 2 < n_) reflect_rows(c, a);
    }
  }

  auto& values() { return core_.values; }
  auto& iteration() { return core_; }

  // Whether U W^T has determinant -1, for real matrices. Each reflection has determinant -1, unless
  // its tau is zero.
  INLINE typename Z::Mask is_mirrored() const {
    auto found = core_.is_negative;
    for (int c = 0; c + 1 < n_; c++)
      found ^= down_.taus[c].equals(Z{}) ^ across_.taus[c].equals(Z{});
    return found;
  }

  // If U is larger than n x n, its other entries are those of the identity.
  NOINLINE void take_vectors(Matrix& u, Matrix& w) {
    core_.expand(u, core_.left);
    if (n_ > LargestWithoutDrift) restore_lengths(u);
    down_.multiply(u, n_);
    core_.expand(w, core_.right), across_.multiply(w, n_);
  }

 private:
  static constexpr int LargestWithoutDrift = 12;

  // In a cluster of singular values, the rotations from the left all take the root of nearly the
  // same number. They then round the same way, and the vectors' lengths drift from 1 together.
  NOINLINE void restore_lengths(Matrix& u) const {
    const auto x = u.view();
    for (int v = 0, n = n_; v * Matrix::Span < n; v++) {
      const Z squares = sum_over<Z>(0, n, [=](int i, Z& sum) INLINE_LAMBDA {
        sum.part[0] = multiply_add(x(i, v).part[0], x(i, v).part[0], sum.part[0]);
      });
      const auto factor = (3 - squares.part[0]) / 2;  // one of Newton's steps for 1 / sqrt
      for (int i = 0; i < n; i++) x.set(i, v, Z(x(i, v).part[0] * factor));
    }
  }

  // Replaces the rows below c by their products with conj(H).
  NOINLINE void reflect_rows(int c, Matrix& a) {
    const auto entries = a.entries(), own = across_.vectors.entries().from(c, 0);
    const auto x = a.view(), row = across_.vectors.view().from(c, 0);
    const Z tau = across_.taus[c].conjugate();
    for_each_few_rows(
        c + 1, n_, [&, n = n_, vectors = a.vectors](int i, auto height) INLINE_LAMBDA {
          Z sums[height.value];
          const auto for_each_row = [&](auto f)
                                        INLINE_LAMBDA { for_each_constant<height.value>(f); };
          if (!InLanes && !fits_lanes<Z>(n, n)) {  // then the sums need not keep the lanes' order
            for_each_row([&](int r) INLINE_LAMBDA { sums[r] = Z{}; });
            for (int v = (c + 1) / Matrix::Span; v < vectors; v++) {
              for_each_row([&](int r) INLINE_LAMBDA {
                sums[r].template subtract_product<true>(row(0, v), x(i + r, v));
              });
            }
            for_each_row([&](int r) INLINE_LAMBDA {
              sums[r] = Z::from_parts([&](int p) { return sum_of_lanes(sums[r].part[p]); });
            });
          } else {
            for_each_row([&](int r) INLINE_LAMBDA { sums[r] = -entries.stored(i + r, c + 1); });
            for (int j = c + 2; j < n; j++) {
              const Z entry = own.stored(0, j);
              for_each_row([&](int r) INLINE_LAMBDA {
                sums[r].template subtract_product<true>(entry, entries.stored(i + r, j));
              });
            }
          }
          UNROLL
          for (int r = 0; r < height.value; r++) sums[r] = sums[r] * tau;
          for (int v = (c + 1) / Matrix::Span; v < vectors; v++) {
            const Z entry = row(0, v);
            UNROLL
            for (int r = 0; r < height.value; r++) add_product(x, i + r, v, sums[r], entry);
          }
        });
  }

  const int n_;
  Core core_;
  Reflections<Z, InLanes> down_, across_;
};

// Singular values up to max(atol, rtol * the largest) count as zero.
template <class Z>
struct Cutoff {
  using Reals = typename Z::Reals;
  Reals atol, rtol;  // for the scaled matrix

  INLINE typename Z::Mask is_nan() const { return (atol != atol) | (rtol != rtol); }
  INLINE Reals given(Reals largest) const {
    return maximum(rtol * largest, maximum(atol, Reals{}));
  }

  INLINE typename Z::Mask rank(auto& values) const {
    const Reals cutoff = given(values(0, 0).part[0]);
    typename Z::Mask found{};
    for (int i = 0; i < values.columns; i++) found -= values(0, i).part[0] > cutoff;
    return found;
  }
};

template <int Group>
INLINE void store_ranks(auto ranks, auto invalid, std::int64_t* to) {
  for (int lane = 0; lane < Group; lane++) to[lane] = invalid[lane] ? -1 : ranks[lane];
}

}  // namespace cuinv::CUINV_ISA
