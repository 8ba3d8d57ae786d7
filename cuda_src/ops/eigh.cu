// The eigenvalues of small Hermitian matrices, and their vectors if those are wanted.
#include "core/options.cuh"
#include "ops/hermitian_reduction.cuh"

namespace cuinv {

// The power of two that brings a matrix into its EigenRange. It takes two factors to reach so far.
template <class Real>
struct EigenScale {
  bool is_finite;
  int exponent;

  template <class T, int N, int Lanes>
  static DEVICE EigenScale of(DealtRows<T, N, N, Lanes>& rows) {
    constexpr int Shift = EigenRange<Real>::Single ? 23 : 20;
    constexpr int Bias = EigenRange<Real>::Single ? 127 : 1023;
    unsigned largest = 0;
    rows.update([&](int, int, T x) {
      map_parts(x, [&](Real part) { return largest = max(largest, magnitude_bits(part)); });
      return x;
    });
    const int top = static_cast<int>(group_max<Lanes>(largest) >> Shift) - Bias;
    return {top <= Bias, EigenRange<Real>::Top - top};
  }

  template <class T>
  DEVICE T apply(T x, int direction = 1) const {
    const int whole = direction * exponent, half = whole / 2;
    return times(times(x, power_of_two(Real{}, half)), power_of_two(Real{}, whole - half));
  }
};

// Makes the first entry that is the largest but for rounding real and positive.
template <class T, int N>
DEVICE void follow_sign_rule(T (&x)[N]) {
  using Real = RealOf<T>;
  Real largest = 0;
  UNROLL
  for (int i = 0; i < N; i++) largest = fmax(largest, size_squared(x[i]));
  const Real least = largest * (1 - 32 * EigenRange<Real>::Epsilon);
  T entry = x[N - 1];
  int chosen = N - 1;
  UNROLL
  for (int i = N - 2; i >= 0; i--) {
    const bool is_large = size_squared(x[i]) >= least;
    entry = select(is_large, x[i], entry);
    chosen = is_large ? i : chosen;
  }
  const T phase = IsComplex<T> ? times(entry, inverse_root(size_squared(entry)))
                               : T{copysign(Real{1}, real_part(entry))};
  UNROLL
  for (int i = 0; i < N; i++) {
    x[i] = multiply_add(x[i], conjugate(phase), T{});  // not -0
    x[i] = select(i == chosen, T{real_part(x[i])}, x[i]);
  }
}

template <class Real>
struct Eigenvalue {
  Real value;
  int place;  // in ascending order, which keeps that of equal values

  template <int N>
  static DEVICE Eigenvalue among(const Real (&values)[N], int index) {
    Eigenvalue found = {values[0], 0};
    UNROLL
    for (int i = 1; i < N; i++) found.value = i == index ? values[i] : found.value;
    UNROLL
    for (int i = 0; i < N; i++) {
      found.place += i < index ? values[i] <= found.value : values[i] < found.value;
    }
    return found;
  }
};

template <class T, int N, int Lanes, bool HasVectors>
struct EigenMemory {
  using Reduction = HermitianReduction<T, N, Lanes>;
  static constexpr int Width = HasVectors ? N : 1;

  Reduction reduction;
  typename Reduction::template Storage<RealOf<T>, Width> rotations;
};

// A lane that is alone needs no shared memory for its Memory.
template <class Memory, int Lanes>
struct RoomFor {
  static constexpr int Bytes = Lanes > 1 ? sizeof(Memory) : 1;
};

// A lane rotates rows of T's vectors. It then takes whole vectors, to turn them into A's by itself.
template <class In, class Out, class Design, bool HasVectors, class T = Working<In>>
__global__ void __launch_bounds__(Design::Threads)
    eigh(const Layout layout, long long batch, long long options, const char* input,
         RealOf<Out>* values, Out* vectors) {
  constexpr int N = Design::N, Lanes = Design::Lanes;
  using Real = RealOf<T>;
  using Own = Dealt<N, Lanes>;
  using Memory = EigenMemory<T, N, Lanes, HasVectors>;
  using ValueTile = TileOf<RealOf<Out>, typename Design::template Reshaped<N, 1>>;
  const Share items = Design::share_of_warp(batch);
  if (items.count <= 0) return;
  void* const shared = tile_memory<Design, TileOf<In, Design>, RoomFor<Memory, Lanes>, ValueTile,
                                   TileOf<Out, Design>>();
  Memory registers;
  Memory& memory = Lanes > 1 ? *static_cast<Memory*>(shared) : registers;

  const auto given = load_tile<In, Design>(shared, input, layout, items);
  DealtRows<T, N, N, Lanes> rows;
  rows.take([&](int i, int j) {
    const bool mirrors = (j > i) != bool(options & Upper);
    const T x = given.at(Design::slot(), mirrors ? j : i, mirrors ? i : j);
    return select(i == j, T{real_part(x)}, select(mirrors, conjugate(x), x));
  });
  const auto scale = EigenScale<Real>::of(rows);
  rows.update([&](int, int, T x) { return scale.apply(x); });
  rows.put(memory.reduction.a);
  auto t = memory.reduction.reduce();

  DealtRows<Real, N, N, Lanes> rotations;
  rotations.take([](int i, int j) { return Real(i == j); });
  const auto rotate = [&](int j, Rotation<Real> turn) {
    UNROLL
    for (int r = 0; HasVectors && r < Own::Rows; r++) {
      turn.apply(rotations.a[r][j], rotations.a[r][j + 1]);
    }
  };
  const bool is_valid = Design::slot() < items.count && scale.is_finite && t.diagonalise(rotate);

  Eigenvalue<Real> own[Own::Rows];
  Own::for_each_row([&](int r, int i) {
    own[r] = is_valid ? Eigenvalue<Real>::among(t.d, i) : Eigenvalue<Real>{not_a_number<Real>(), i};
  });
  if constexpr (HasVectors) {
    rotations.put(memory.rotations);
    rows.take([&](int i, int j) { return T{memory.rotations(j, i)}; });
    memory.reduction.restore(rows.a);
    Out* const run = vectors + items.first * N * N;
    const TileOf<Out, Design> tile(shared, run);
    __syncwarp();
    Own::for_each_row([&](int r, int) {
      follow_sign_rule(rows.a[r]);
      UNROLL
      for (int i = 0; i < N; i++) {
        const T x = select(is_valid, rows.a[r][i], not_a_number<T>());
        tile.template put<1>(Design::slot(), i, &x, own[r].place);
      }
    });
    __syncwarp();
    tile.copy_out(run, items.count);
  }

  RealOf<Out>* const run = values + items.first * N;
  const ValueTile tile(shared, run);
  __syncwarp();
  Own::for_each_row([&](int r, int) {
    const Real value = scale.apply(own[r].value, -1);
    tile.template put<1>(Design::slot(), own[r].place, &value);
  });
  __syncwarp();
  tile.copy_out(run, items.count);
}

}  // namespace cuinv
