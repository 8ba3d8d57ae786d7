// Moves numbers between Width runs in memory and vectors that hold one run in each lane.
#pragma once

#include "job.hpp"
#include "simd.hpp"

namespace cuinv::CUINV_ISA {

// Within each block, alternates the lanes of a's and b's lower (Half = 0) or upper (1) half.
template <int Half, class V>
INLINE V interleave(V a, V b) {
  return shuffle(a, b, [](int lane) {
    constexpr int B = BlockWidth<ElementOf<V>>;
    return lane / B * B + Half * B / 2 + lane % B / 2 + lane % 2 * Width<ElementOf<V>>;
  });
}

// Transposes each of the B x B squares that B vectors hold side by side.
template <class V, int B>
INLINE void transpose_blocks(V (&v)[B]) {
  UNROLL
  for (int round = 1; round < B; round *= 2) {
    V next[B];
    UNROLL
    for (int i = 0; i < B / 2; i++) {
      next[2 * i] = interleave<0>(v[i], v[i + B / 2]);
      next[2 * i + 1] = interleave<1>(v[i], v[i + B / 2]);
    }
    UNROLL
    for (int i = 0; i < B; i++) v[i] = next[i];
  }
}

// Sets lane l of vector(e) to runs[l * stride + e], for each e < Length.
template <int Length, class Real, class VectorAt>
INLINE void runs_to_lanes(const Real* runs, Index stride, VectorAt vector) {
  constexpr int B = BlockWidth<Real>;
  if constexpr (Length < B) {
    UNROLL
    for (int i = 0; i < Length * Width<Real>; i++) {
      vector(i % Length)[i / Length] = runs[i / Length * stride + i % Length];
    }
  } else {
    UNROLL_BY(16)
    for (int start = 0; start < Length; start += B) {
      const int e = start + B <= Length ? start : Length - B;  // the last block may overlap
      Vector<Real> v[B];
      UNROLL
      for (int i = 0; i < B; i++) v[i] = load_blocks(runs + i * stride + e, B * stride);
      transpose_blocks(v);
      UNROLL
      for (int i = 0; i < B; i++) vector(e + i) = v[i];
    }
  }
}

// The reverse of runs_to_lanes.
template <int Length, class Real, class VectorAt>
INLINE void lanes_to_runs(VectorAt vector, Real* runs, Index stride) {
  constexpr int B = BlockWidth<Real>;
  if constexpr (Length < B) {
    UNROLL
    for (int i = 0; i < Length * Width<Real>; i++) {
      runs[i / Length * stride + i % Length] = vector(i % Length)[i / Length];
    }
  } else {
    UNROLL_BY(16)
    for (int start = 0; start < Length; start += B) {
      const int e = start + B <= Length ? start : Length - B;
      Vector<Real> v[B];
      UNROLL
      for (int i = 0; i < B; i++) v[i] = vector(e + i);
      transpose_blocks(v);
      UNROLL
      for (int i = 0; i < B; i++) store_blocks(runs + i * stride + e, B * stride, v[i]);
    }
  }
}

}  // namespace cuinv::CUINV_ISA
