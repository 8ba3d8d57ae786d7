// Solves op(A) X = B, where a small A is general, already factored, or triangular.
//
// A lane holds one column of B at a time in registers. A team takes `width` columns of one item, so
// the columns of a wide B go to many teams, each of which prepares A for itself.
#include "factors.cuh"
#include "row_order.cuh"

namespace cuinv {

enum class System { General, Factored, Triangular };

// Each step moves x along by one register, so that the next unknown is always in the same one, and
// the loop can stay rolled. After N steps the entries are back in place.
template <bool Backwards, class T, int N>
DEVICE void substitute(Matrix<T> a, T (&x)[N], bool unit) {
  const auto place = [](int i) { return Backwards ? N - 1 - i : i; };
  for_each_step<N>([&](int step) {
    const int k = place(step);
    const T known = unit ? x[place(0)] : divide(x[place(0)], a(k, k));
    UNROLL
    for (int i = 1; i < N; i++) {
      T entry = x[place(i)];
      if (step + i < N) entry = multiply_add(-a(place(step + i), k), known, entry);
      x[place(i - 1)] = entry;
    }
    x[place(N - 1)] = known;
  });
}

// Sets each x[i] to the element at address(i).
template <class In, class T, int N, class Address>
DEVICE void load_column(T (&x)[N], bool aligned, Address address) {
  if (aligned) {
    UNROLL
    for (int i = 0; i < N; i++) x[i] = Format<In>::widen(*reinterpret_cast<const In*>(address(i)));
    return;
  }
  ROLLED
  for (int row = 0; row < N; row++) {
    UNROLL
    for (int i = 1; i < N; i++) x[i - 1] = x[i];
    x[N - 1] = Format<In>::widen(load_unaligned<In>(address(row)));
  }
}

template <class T, int N>
DEVICE void scale_rows(T (&x)[N], const short* shifts, const unsigned char* order) {
  UNROLL
  for (int i = 0; i < N; i++) x[i] = times(x[i], power_of_two(RealOf<T>{}, shifts[order[i]]));
}

// B is split only when a team is a whole warp; otherwise `width` is at least `columns`.
// Unless null, `signs` and `logarithms` get the determinants of a general system.
template <class In, class Out, class Design, System Kind, class T = Working<In>>
__global__ void solve(const Layout a_layout, const Layout pivots_layout, const Layout b_layout,
                      long long batch, long long options, long long columns, long long width,
                      const char* matrices, const char* pivots, const char* sides, Out* output,
                      Out* signs, RealOf<Out>* logarithms, int* info, int* any_failed) {
  constexpr int N = Design::N;
  using Team = Group<Design::Lanes>;
  __shared__ unsigned char orders[Design::Warps][Design::Count][N];

  const long long parts = Design::Count > 1 || columns == 0 ? 1 : (columns + width - 1) / width;
  const Share turn = share_of_warp<Design::Count, Design::Warps>(batch * parts);
  if (turn.count <= 0) return;
  const auto f = factors_for<T, Design>({turn.first / parts, turn.count});
  unsigned char* const order = orders[warp_id()][f.slot];

  int status = 0;
  bool answerable = true, is_scaled = false;
  if constexpr (Kind == System::General) {
    const auto outcome = f.template factor_in_range<In>(matrices, a_layout);
    status = f.first_zero_on_diagonal();
    is_scaled = outcome.is_scaled;
    answerable = outcome.finite && status == 0;
    if (f.speaks()) order_rows(order, N, [&](int k) { return f.pivot_rows[k]; });
    if (signs && f.speaks() && turn.first % parts == 0) {
      f.determinant(outcome).store(signs, logarithms, f.item);
    }
  } else {
    f.template load<In>(matrices, a_layout);
  }
  if constexpr (Kind == System::Factored) {
    if (f.speaks()) {
      const Source<int> rows{pivots + pivots_layout.matrix_offset(f.item), pivots_layout};
      status = order_rows(order, N, [&](int k) { return rows(k, 0) - 1u; });
    }
    answerable = shuffle<Design::Lanes>(status, 0) == 0;
  }
  if (Kind == System::Triangular && !(options & UnitDiagonal)) status = f.first_zero_on_diagonal();
  if (turn.first % parts == 0) f.report(status, info, any_failed);

  // A = P L U, so the transpose has its unit diagonal above, and its exchanges last.
  constexpr bool Both = Kind != System::Triangular;
  const bool transposed = options & Transposed, upper = bool(options & Upper) != transposed;
  const bool unit = options & UnitDiagonal;
  if (transposed) f.transpose();
  Team::sync();
  if (!f.exists) return;

  const auto conjugate_if_asked = [&](T z) {
    return select(options & Conjugated, conjugate(z), z);
  };
  const auto spoiler = answerable ? 1 : not_a_number<RealOf<T>>();
  const char* const b = sides + b_layout.matrix_offset(f.item);
  const long long first = turn.first % parts * width;
  share<Team>(first, min(first + width, columns), [&](long long j) {
    T x[N] = {};
    load_column<In>(x, b_layout.is_aligned<In>(b), [&](int i) {
      return b + j * b_layout.column_stride +
             (Both && !transposed ? order[i] : i) * b_layout.row_stride;
    });
    UNROLL
    for (int i = 0; i < N; i++) x[i] = times(conjugate_if_asked(x[i]), spoiler);
    if (is_scaled && !transposed) scale_rows(x, f.shifts, order);
    if (Both || !upper) substitute<false>(f.a, x, Both ? !transposed : unit);
    if (Both || upper) substitute<true>(f.a, x, Both ? transposed : unit);
    if (is_scaled && transposed) scale_rows(x, f.shifts, order);
    UNROLL
    for (int i = 0; i < N; i++) {
      const long long row = f.item * N + (Both && transposed ? order[i] : i);
      output[row * columns + j] = Format<Out>::narrow(conjugate_if_asked(x[i]));
    }
  });
}

}  // namespace cuinv
