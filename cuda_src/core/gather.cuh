// Reads a warp's matrices from any layout, with neighbouring lanes on neighbouring elements.
#pragma once

#include "core/layout.cuh"
#include "core/warp.cuh"

namespace cuinv {

// Calls put(matrix, i, j, element) for each of the M x N matrices [first, first + count).
template <class Stored, int M, int N, class Put>
DEVICE void gather(const char* data, const Layout& layout, long long first, unsigned count,
                   Put put) {
  constexpr int Elements = M * N;
  const long long offset = layout.matrix_offset(first + min(lane_id(), count - 1));
  const bool by_columns = layout.by_columns();
  const auto gather_with = [&](auto load) {
    _Pragma("unroll 4") for (unsigned start = 0; start < count * Elements; start += WarpSize) {
      // Lanes past the end repeat the last load, so that no branch keeps loads apart.
      const unsigned e = min(start + lane_id(), count * Elements - 1);
      const unsigned matrix = e / Elements, place = e % Elements;
      const unsigned slow = by_columns ? place / M : place / N, fast = by_columns ? e % M : e % N;
      const unsigned i = by_columns ? fast : slow, j = by_columns ? slow : fast;
      const Stored x = load(data + shuffle(offset, matrix) + layout.element_offset(i, j));
      if (e == start + lane_id()) put(matrix, i, j, x);
    }
  };
  if (layout.is_aligned<Stored>(data)) {
    gather_with([](const char* from) { return *reinterpret_cast<const Stored*>(from); });
  } else {
    gather_with([](const char* from) { return load_unaligned<Stored>(from); });
  }
}

}  // namespace cuinv
