// P, L and U as matrices, given packed factors. A pivot that is out of range is passed over.
#include "core/sheet.cuh"

namespace cuinv {

// Sets each entry of a warp's M x N results to f(matrix, i, j).
template <int M, int N, class Out, class F>
DEVICE void store_entries(Out* output, Share items, F f) {
  Out* const run = output + items.first * M * N;
  for (unsigned e = lane_id(); e < items.count * M * N; e += WarpSize)
    run[e] = f(e / (M * N), e / N % M, e % N);
}

template <class T, class Out, class Design>
__global__ void __launch_bounds__(Design::Threads)
    lu_unpack(const Layout lu_layout, const Layout pivots_layout, long long batch,
              long long /*options*/, const char* factors, const char* pivots, Out* permutations,
              Out* lowers, Out* uppers) {
  constexpr int M = Design::M, N = Design::N, Steps = M < N ? M : N, Lanes = Design::Lanes;
  struct Sheets {
    Sheet<T, M, N, Lanes> lu;
    Sheet<int, Steps, 1, Lanes> pivots;
    Sheet<int, M, 1, Lanes> places;  // where each row of A went
  };
  const Share items = Design::share_of_warp(batch);
  if (items.count <= 0) return;
  Sheets& own = sheets_of_warp<Design, Sheets>();
  own.lu.load(factors, lu_layout, items), own.pivots.load(pivots, pivots_layout, items);
  Dealt<M, Lanes>::loop_over_rows([&](int i) {
    unsigned place = i;
    for (unsigned k = 0; k < Steps; k++) {
      const unsigned p = own.pivots(k) - 1u;
      if (p < M && (place == k || place == p)) place = k + p - place;
    }
    own.places(i) = place;
  });
  __syncwarp();

  const auto packed = [&](int matrix, int i, int j) {
    return own.lu.entries[matrix][i * own.lu.Pitch + j];
  };
  store_entries<M, M>(permutations, items, [&](int matrix, int i, int j) {
    return T{RealOf<T>(own.places.entries[matrix][i] == j)};
  });
  store_entries<M, Steps>(lowers, items, [&](int matrix, int i, int j) {
    return select(j < i, packed(matrix, i, j), T{}) + T{RealOf<T>(i == j)};
  });
  store_entries<Steps, N>(uppers, items, [&](int matrix, int i, int j) {
    return select(j < i, T{}, packed(matrix, i, j));
  });
}

}  // namespace cuinv
