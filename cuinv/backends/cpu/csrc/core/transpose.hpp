// Moves numbers between Width runs in memory and vectors that hold one run in each lane.
#pragma once

#include "core/job.hpp"
#include "core/simd.hpp"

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

// Calls f(e) for blocks [e, e + B) that cover [0, length). The last may overlap its neighbour.
template <int Length, int B, class F>
INLINE void for_each_block(int length, F f) {
  if constexpr (Length > 0) {
    UNROLL_BY(16)
    for (int start = 0; start < Length; start += B) f(start + B <= Length ? start : Length - B);
  } else {
    for (int start = 0; start < length; start += B) f(start + B <= length ? start : length - B);
  }
}

// Runs that start `stride` apart.
template <class Real>
INLINE auto strided(Real* first, Index stride) {
  return [=](int lane) { return first + lane * stride; };
}

// The same, where lanes from `count` on repeat the last.
template <class Real>
INLINE auto clamped(Real* first, Index stride, int count) {
  return [=](int lane) { return first + (lane < count ? lane : count - 1) * stride; };
}

// Sets lane l of vector(e) to run(l)[e], for each e < length. Length is that, or 0 if it is known
// only at run time.
template <int Length, class RunAt, class VectorAt>
INLINE void runs_to_lanes(RunAt run, VectorAt vector, int length = Length) {
  using Real = std::remove_cvref_t<decltype(*run(0))>;
  constexpr int B = BlockWidth<Real>;
  if (length < B) {
    for (int e = 0; e < length; e++) {
      Vector<Real> v{};
      UNROLL
      for (int lane = 0; lane < Width<Real>; lane++) v[lane] = run(lane)[e];
      vector(e) = v;
    }
  } else if constexpr (Length == 0 || Length >= B) {
    for_each_block<Length, B>(length, [&](int e) INLINE_LAMBDA {
      Vector<Real> v[B];
      UNROLL
      for (int i = 0; i < B; i++)
        v[i] = load_blocks<Real>([&](int b) { return run(b * B + i) + e; });
      transpose_blocks(v);
      UNROLL
      for (int i = 0; i < B; i++) vector(e + i) = v[i];
    });
  }
}

// The reverse of runs_to_lanes.
template <int Length, class VectorAt, class RunAt>
INLINE void lanes_to_runs(VectorAt vector, RunAt run, int length = Length) {
  using Real = std::remove_cvref_t<decltype(*run(0))>;
  constexpr int B = BlockWidth<Real>;
  if (length < B) {
    for (int e = 0; e < length; e++) {
      UNROLL
      for (int lane = 0; lane < Width<Real>; lane++) run(lane)[e] = vector(e)[lane];
    }
  } else if constexpr (Length == 0 || Length >= B) {
    for_each_block<Length, B>(length, [&](int e) INLINE_LAMBDA {
      Vector<Real> v[B];
      UNROLL
      for (int i = 0; i < B; i++) v[i] = vector(e + i);
      transpose_blocks(v);
      UNROLL
      for (int i = 0; i < B; i++) store_blocks([&](int b) { return run(b * B + i) + e; }, v[i]);
    });
  }
}

}  // namespace cuinv::CUINV_ISA
