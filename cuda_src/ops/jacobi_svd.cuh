// This finds the SVD of a K x K matrix W in shared memory, by one-sided Jacobi. Rotations of W's
// columns make them orthogonal, so that W V = U S. Columns of very different sizes keep their
// digits.
#pragma once

#include "core/column.cuh"

namespace cuinv {

template <class Real>
constexpr Real Epsilon = sizeof(Real) == 4 ? 0x1p-23 : 0x1p-52;

// W's largest entry must be about 2^Ceiling. Until W is written, its memory may be lent to an
// Input.
template <class T, class Grid, int K, bool HasVectors, class Input>
class JacobiSvd {
  using Real = RealOf<T>;
  // Crew counts the lanes that rotate. A small W has work for only the first warp of a team.
  static constexpr int Crew = K > 16 ? Grid::Lanes : Grid::InWarp, Pairs = K / 2, MostSweeps = 100;
  static constexpr bool IsInWarp = Crew <= WarpSize;
  // Split lanes share a pair of columns, and Seats pairs are rotated at once.
  static constexpr int Split = !IsInWarp                    ? Crew / 16
                               : Crew >= 4 * Pairs && K > 2 ? 4
                               : Crew >= 2 * Pairs && K > 1 ? 2
                                                            : 1;
  static constexpr int Seats = Crew / Split;
  // Neighbouring columns start in different banks, unless the padding would crowd out a warp.
  static constexpr int Padded =
      Crew == 1 || Split * sizeof(T) >= 128 ? K : (ceil_div(K, Split) | 1) * Split;
  static constexpr int PaddedBytes = Grid::Count * K * (2 * Padded * sizeof(T) + sizeof(Real) + 1);
  static constexpr int Pitch = PaddedBytes <= Grid::Warps * MostWarpBytes ? Padded : K;
  // A column whose squared norm is under Floor is too small beside the largest to be rotated with
  // it.
  static constexpr Real Floor = sizeof(Real) == 4 ? 0x1p-80 : 0x1p-900;

 public:
  // The teams' matrices are interleaved.
  struct Memory {
    union {
      T columns[(HasVectors ? 2 : 1) * K * Pitch][Grid::Count];
      TileMemory<Input> lent;
    };
    Real norms[K][Grid::Count];
    alignas(16) unsigned char places[K][Grid::Count];
  };
  static DEVICE Memory& memory() {
    __shared__ Memory own;
    return own;
  }

  // w holds the matrix, and then U. Its columns are in no order.
  static DEVICE T& w(int i, int j) { return memory().columns[j * Pitch + i][Grid::slot()]; }
  static DEVICE T& v(int i, int j) { return w(i, K + j); }

  static DEVICE auto left(int j) {
    return Column<T, Grid, K>::of([=](int i) { return w(i, j); });
  }
  static DEVICE auto right(int j) { return left(K + j); }

  // Returns the singular value of column j.
  static DEVICE Real& norm(int j) { return memory().norms[j][Grid::slot()]; }

  // These return the column that has the kth largest singular value, and that value.
  static DEVICE unsigned char& place(int k) { return memory().places[k][Grid::slot()]; }
  static DEVICE Real value(int k) { return norm(place(k)); }

  // The values are NaN if the iteration does not converge. A W that is not wanted stays as it is.
  static DEVICE void solve(bool is_wanted) {
    if (HasVectors) {
      for_columns([](int j) { for_rows([=](int i) { v(i, j) = T{Real(i == j)}; }); });
    }
    Grid::sync();
    if (Grid::rank() < Crew) {
      unsigned rotated = 0;  // this has a bit for each column
      bool is_active = is_wanted;
      ROLLED
      for (int sweep = 0; sweep < MostSweeps && __any_sync(AllLanes, is_active); sweep++) {
        is_active = bits_of_crew(sweep_once(is_active, rotated));
      }
      rotated = bits_of_crew(rotated);
      ROLLED
      for (int j = Grid::rank(); j < K; j += Crew) {
        norm(j) = is_wanted && !is_active ? normalise(j, rotated >> j & 1) : not_a_number<Real>();
      }
    }
    Grid::sync();
    for_columns([](int j) {
      int before = 0;
      for_rows([&](int other) {
        before += other < j ? !(norm(other) < norm(j)) : norm(other) > norm(j);
      });
      place(before) = j;
    });
    Grid::sync();
  }

  // Makes U orthonormal where its columns were too small to rotate. This is rare, so one lane does
  // it.
  static DEVICE void complete() {
    int axis = 0;
    ROLLED
    for (int k = 0; k < K && Grid::rank() == 0; k++) {
      if (!(value(k) * value(k) < 2 * Floor)) continue;
      // The axes' squared distances from a subspace add up to 1 or more, so one of them serves.
      while (!orthogonalise(k) && axis < K) {
        for_rows([=](int i) { w(i, place(k)) = T{Real(i == axis)}; });
        axis++;
      }
    }
    Grid::sync();
  }

 private:
  static DEVICE unsigned bits_of_crew(unsigned own) {
    const auto either = [](unsigned a, unsigned b) { return a | b; };
    return IsInWarp ? combine_lanes<Crew - 1>(own, either) : Grid::combine_all(own, either);
  }

  template <class F>
  static DEVICE void for_columns(F f) {
    ROLLED
    for (int j = Grid::rank(); j < K; j += Grid::Lanes) f(j);
  }

  // Calls f(i) for this lane's rows, where Lanes lanes share the rows.
  template <int Lanes = 1, class F>
  static DEVICE void for_rows(F f) {
    _Pragma("unroll 8") for (int top = 0; top < K; top += Lanes) {
      const int i = top + threadIdx.x % Lanes;
      if (K % Lanes == 0 || i < K) f(i);
    }
  }

  // Columns p and q meet in round (p + q) % K. Returns whether any pairs that this lane saw were
  // further from orthogonal than rounding explains.
  static DEVICE bool sweep_once(bool is_active, unsigned& rotated) {
    bool is_unsettled = false;
    ROLLED
    for (int round = 0; round < K; round++) {
      ROLLED
      for (int first = 0; first < Pairs; first += Seats) {
        const int pair = first + Grid::rank() / Split, up = round / 2 + 1 + pair;
        const int p = up < K ? up : up - K, q = up > round ? round - up + K : round - up;
        is_unsettled |= meet(p, q, is_active && pair < Pairs && p != q, rotated);
      }
      if (Crew > 1) IsInWarp ? __syncwarp() : __syncthreads();
    }
    return is_unsettled;
  }

  static DEVICE bool meet(int p, int q, bool is_active, unsigned& rotated) {
    Real alpha = 0, beta = 0;
    T gamma{};
    if (is_active) {
      for_rows<Split>([&](int i) {
        const T a = w(i, p), b = w(i, q);
        alpha = add_square(a, alpha);
        beta = add_square(b, beta);
        gamma = multiply_add(conjugate(a), b, gamma);
      });
    }
    const auto total = [](Real x) { return sum_of_lanes<Split - 1>(x); };
    alpha = total(alpha);
    beta = total(beta);
    gamma = map_parts(gamma, total);

    // The squared cosine, in squared epsilons, is `overlap / sizes`. Only `overlap` can overflow.
    const Real least = fmin(alpha, beta), most = fmax(alpha, beta);
    const Real scale = inverse_power_of_two(most), sizes = most * scale * least;
    const T g = times(gamma, scale);
    const Real overlap =
        real_part(times(g, 1 / (Epsilon<Real> * Epsilon<Real>)) * conjugate(gamma));
    if (least < Floor || !(overlap > sizes)) return false;

    const Real gap = (beta - alpha) * scale / 2, radius = sqrt(add_square(g, gap * gap));
    const Real adjacent = fabs(gap) + radius, hypotenuse = sqrt(add_square(g, adjacent * adjacent));
    const T sine = times(g, copysign(1 / hypotenuse, gap));
    const T half_tangent = times(g, copysign(1 / (hypotenuse + adjacent), gap));
    // This is Rutishauser's form. A cosine that was rounded to 1 would make the columns grow.
    const auto rotate = [=](T& first, T& second) {
      const T a = first, b = second;
      first = multiply_add(-conjugate(sine), multiply_add(half_tangent, a, b), a);
      second = multiply_add(sine, multiply_add(-conjugate(half_tangent), b, a), b);
    };
    for_rows<Split>([&](int i) {
      rotate(w(i, p), w(i, q));
      if (HasVectors) rotate(v(i, p), v(i, q));
    });
    rotated |= 1u << p | 1u << q;
    return overlap > (8 + K) * sizes;
  }

  // Returns the column's norm. Rotations bring one under the floor only if W is singular.
  static DEVICE Real normalise(int j, bool was_rotated) {
    Real largest = 0, sum = 0;
    for_rows([&](int i) { largest = fmax(largest, largest_part(w(i, j))); });
    const Real scale = inverse_power_of_two(largest);
    for_rows([&](int i) { sum = add_square(times(w(i, j), scale), sum); });
    const Real root = sqrt(sum), size = root / scale, inverse = sum > 0 ? 1 / root : 0;
    if (HasVectors) for_rows([&](int i) { w(i, j) = times(times(w(i, j), scale), inverse); });
    return was_rotated && size * size < Floor ? 0 : size;
  }

  // Orthogonalises the kth column against the columns before it. Returns whether enough of it was
  // left.
  static DEVICE bool orthogonalise(int k) {
    const int j = place(k);
    ROLLED
    for (int pass = 0; pass < 2; pass++) {
      ROLLED
      for (int earlier = 0; earlier < k; earlier++) {
        const int other = place(earlier);
        T along{};
        for_rows([&](int i) { along = multiply_add(conjugate(w(i, other)), w(i, j), along); });
        for_rows([&](int i) { w(i, j) = multiply_add(w(i, other), -along, w(i, j)); });
      }
      const Real left = normalise(j, false);
      if (left * left * (2 * K) < 1) return false;
    }
    return true;
  }
};

}  // namespace cuinv
