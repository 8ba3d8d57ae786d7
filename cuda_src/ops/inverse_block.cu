// These kernels invert matrices too large for a warp's tile. A block inverts each matrix.
#include "core/equilibration.cuh"
#include "ops/block_elimination.cuh"
#include "ops/block_strip.cuh"
#include "ops/condition.cuh"

namespace cuinv {

// An object of this class lives in shared memory.
template <class In, class Out, class Block, class Condition>
class BlockInverse {
  using T = Working<In>;
  using Registers = typename Block::template Registers<T>;
  using Roots = DiagonalRoots<T>;
  static constexpr int N = Block::N;
  // Lanes that share a row differ in the bits Across. Lanes that share a column differ in Down.
  static constexpr unsigned Across = Block::ColumnLanes - 1, Down = WarpSize - 1 - Across;

 public:
  // Writes the result, and returns its info.
  DEVICE int run(Source<In> source, Out* result, Condition& condition) {
    // A matrix whose elimination leaves the range of its type is equilibrated, and tried again.
    // The two tries share one copy of the elimination, which halves the time to compile.
    ROLLED
    for (bool is_retry = false;; is_retry = true) {
      const Status status = invert(source, result, condition, is_retry);
      if (status == Inverted) return 0;
      if (status != OutOfRange) return fail(result, status);
      if (is_retry) return fail(result, MustFit<Out, Condition> ? N + 1 : 0);
      const auto entry = [&](int i, int j) { return with_ridge(source(i, j), i == j, condition); };
      if (!measure(entry)) return fail(result, 0);
    }
  }

 private:
  static DEVICE T with_ridge(T x, bool on_diagonal, const Condition& condition) {
    if constexpr (Condition::IsOn) x = condition.add_ridge(x, on_diagonal);
    return x;
  }

  DEVICE Status invert(Source<In> source, Out* result, Condition& condition, bool is_retry) {
    const auto scale = [&](int i, int j, T x) {
      return times_power_of_two(x, -row_exponents_[i] - column_exponents_[j]);
    };
    const auto entry = [&](int i, int j) {
      const T x = source(i, j);
      return is_retry ? scale(i, j, with_ridge(x, i == j, condition)) : x;
    };
    const auto on_diagonal = [&](int k, T& x) {
      if (!Condition::IsOn || is_retry) return;
      x = with_ridge(x, true, condition);
      if constexpr (Condition::Equilibrates) root(k) = Roots::of(x);
    };
    Registers a;
    if (!is_retry && source.is_dense(N)) {
      strip_.load(reinterpret_cast<const In*>(source.data), on_diagonal, a);
    } else {
      strip_.gather(entry, source.layout.by_columns(), on_diagonal, a);
    }
    if constexpr (Condition::Equilibrates) {
      const bool in_reach = is_retry || equilibrate(a);
      // Whatever the exponents, this shows whether the matrix is finite.
      condition.matrix_norm = norm(a);
      if (!in_reach) return OutOfRange;
    } else if constexpr (Condition::IsOn) {
      if (!is_retry) condition.matrix_norm = norm(a);
    }
    steps_.run(a);
    const Status status = status_of_pivots(
        N, [&](int k) { return steps_.pivot(k); },
        [&](T pivot) { return is_retry ? is_usable(pivot) : is_moderate(pivot); });
    if (status != Inverted) return status;
    if (!is_retry && !Condition::Equilibrates) {
      return store(a, result, condition, [](int, int, T x) { return x; }) ? Inverted : OutOfRange;
    }
    const bool all_fit = store(a, result, condition, [&](int i, int j, T x) {
      return is_retry ? scale(j, i, x)
                      : QuickScaling<T>::scale(x, column_exponents_[i] + row_exponents_[j]);
    });
    return all_fit || !MustFit<Out, Condition> ? Inverted : OutOfRange;
  }

  static DEVICE T within_edge(const Registers& a, int i, int c) {
    const bool has_row = (i + 1) * Block::RowLanes <= N || Block::row(i) < N;
    const bool has_column = Block::Warps * Block::SlabWidth - Block::Columns + c < N;
    return select(has_row && (has_column || Block::left() + c < N), a[i][c], T{});
  }

  // Returns whether the scaling was within reach.
  DEVICE bool equilibrate(Registers& a) {
    using Scaling = QuickScaling<T>;
    RealOf<T> later[Block::Rows] = {};
    int of_columns = 0;
    UNROLL
    for (int i = 0; i < Block::Rows; i++) {
      UNROLL
      for (int c = 0; c < Block::Columns; c++) a[i][c] = within_edge(a, i, c);
    }
    UNROLL
    for (int c = 0; c < Block::Columns; c++) {
      of_columns += Scaling::template include_column<Down>(later, [&](int i) { return a[i][c]; });
    }
    of_columns = sum_of_warps(sum_of_lanes<Across>(of_columns));
    share_rows([&](int i) { return Scaling::template of_row<Block::Columns>(a[i]); });
    const int imbalance = sum_of(N, row_exponents_) - of_columns;
    if (imbalance >= 0) share_rows([&](int i) { return exponent_of_normal(later[i]); });
    prefer_roots(imbalance, [&] {
      // Beyond the edge, the entries are zero, and any root will do.
      int roots[Block::Rows];
      UNROLL
      for (int i = 0; i < Block::Rows; i++) roots[i] = root(min(Block::row(i), N - 1u));
      bool suit = true;
      UNROLL
      for (int c = 0; c < Block::Columns; c++) {
        const int of_column = root(min(Block::left() + c, N - 1u));
        suit &= Roots::bound_column(roots, of_column, [&](int i) { return a[i][c]; });
      }
      return suit;
    });
    int mine[Block::Rows];
    UNROLL
    for (int i = 0; i < Block::Rows; i++) {
      mine[i] = Block::row(i) < N ? row_exponents_[Block::row(i)] : Scaling::NoRow;
    }
    UNROLL
    for (int c = 0; c < Block::Columns; c++) {
      const int e =
          Scaling::template scale_column<Down>(mine, [&](int i) -> T& { return a[i][c]; });
      if (Block::top() == 0 && Block::left() + c < N) column_exponents_[Block::left() + c] = e;
    }
    Block::sync();
    const int first = first_where(N, [&](int k) {
      return !Scaling::reaches_row(row_exponents_[k]) ||
             !Scaling::reaches_column(column_exponents_[k]);
    });
    Block::sync();  // a second try writes them again
    return first == N;
  }

  // Makes each row's exponent the largest that any thread gives it. mine(i) is for Block::row(i).
  template <class Mine>
  DEVICE void share_rows(Mine mine) {
    Block::sync();
    ROLLED
    for (int i = threadIdx.x; i < N; i += Block::Threads) {
      row_exponents_[i] = QuickScaling<T>::ZeroRow;
    }
    Block::sync();
    UNROLL
    for (int i = 0; i < Block::Rows; i++) {
      const int r = largest_of_lanes<Across>(mine(i));
      if (Block::row(i) < N && !(lane_id() & Across)) atomicMax(row_exponents_ + Block::row(i), r);
    }
    Block::sync();
  }

  // The roots of the diagonal wait here until the columns' exponents are found.
  DEVICE int& root(int i) { return column_exponents_[i]; }

  // Gives the rows the roots for their exponents, if those suit the matrix. bound_mine() says
  // whether they bound this thread's share of the entries.
  template <class Test>
  DEVICE void prefer_roots(int imbalance, Test bound_mine) {
    Roots all;
    ROLLED
    for (int i = lane_id(); i < N; i += WarpSize) all.include(root(i));
    if (all.template may_suit<WarpSize - 1>(N, imbalance) &&
        largest_of_warps(__any_sync(AllLanes, !bound_mine()) ? 1 : 0) == 0) {
      ROLLED
      for (int i = threadIdx.x; i < N; i += Block::Threads) {
        if (row_exponents_[i] != NotFinite) row_exponents_[i] = root(i);
      }
    }
    Block::sync();
  }

  // Returns whether the result is finite as stored.
  template <class Adjust>
  DEVICE bool store(const Registers& a, Out* result, Condition& condition, Adjust adjust) {
    if (threadIdx.x == 0) all_fit_ = true;
    bool mine_fit = true;
    RealOf<T> column_sums[ceil_div(N, WarpSize)] = {};
    Underflow<Out> underflow;
    strip_.scatter(a, steps_, [&](int i, int j, T y, int q) {
      const T x = adjust(i, j, y);
      mine_fit &= fits<Out>(x);
      result[i * N + j] = Format<Out>::narrow(x);
      if constexpr (Condition::IsOn) {
        const T normed = Condition::Equilibrates ? y : x;
        column_sums[q] = Condition::add_modulus(normed, column_sums[q]);
        if constexpr (IsHalf<Out>) {
          underflow.include(x, [&](float part) {
            if (!Condition::Equilibrates) return part;
            return scalbn(part, column_exponents_[i] + row_exponents_[j]);
          });
        }
      }
    });
    if (!mine_fit) all_fit_ = false;
    if constexpr (Condition::IsOn) {
      condition.inverse_norm = largest_total(column_sums);
      if constexpr (IsHalf<Out>) {
        condition.underflows = underflow.found(
            [&](float x) { return largest_of_warps(largest_of_lanes<WarpSize - 1>(x)); });
      }
    }
    Block::sync();
    return all_fit_;
  }

  // Adds up the warps' sums for each column, and returns the largest total.
  template <int Count>
  DEVICE RealOf<T> largest_total(const RealOf<T> (&sums)[Count]) {
    ROLLED
    for (int turn = 0; turn < Block::Warps; turn++) {
      UNROLL
      for (int q = 0; q < Count; q++) {
        RealOf<T>& total = totals_[q][lane_id()];
        if (Block::warp() == turn) total = turn ? total + sums[q] : sums[q];
      }
      Block::sync();
    }
    RealOf<T> largest = 0;
    UNROLL
    for (int q = 0; q < Count; q++) largest = larger(largest, totals_[q][lane_id()]);
    return largest_of_lanes<WarpSize - 1>(largest);
  }

  // Returns the 1-norm of the matrix.
  DEVICE RealOf<T> norm(const Registers& a) {
    const auto entry = [&](int i, int c) { return within_edge(a, i, c); };
    const auto largest = Condition::template norm<Block::Rows, Block::Columns, Down>(entry);
    return largest_of_warps(largest_of_lanes<Across>(largest));
  }

  // A sum of exponents is small enough to be exact as a real number.
  DEVICE RealOf<T> sum_of_warps(RealOf<T> x) {
    return combine_warps(x, [](auto a, auto b) { return a + b; });
  }

  DEVICE RealOf<T> largest_of_warps(RealOf<T> x) {
    return combine_warps(x, [](auto a, auto b) { return larger(a, b); });
  }

  template <class Combine>
  DEVICE RealOf<T> combine_warps(RealOf<T> x, Combine combine) {
    if (lane_id() == 0) of_warps_[Block::warp()] = x;
    Block::sync();
    x = of_warps_[0];
    UNROLL
    for (int warp = 1; warp < Block::Warps; warp++) x = combine(x, of_warps_[warp]);
    Block::sync();
    return x;
  }

  static DEVICE int fail(Out* result, int info) {
    ROLLED
    for (int e = threadIdx.x; e < N * N; e += Block::Threads) {
      result[e] = Format<Out>::narrow(not_a_number<T>());
    }
    return info;
  }

  // Finds the exponents, and returns whether the matrix is finite.
  template <class Entry>
  DEVICE bool measure(Entry entry) {
    const auto transposed = [&](int j, int i) { return entry(i, j); };
    measure_rows(entry, row_exponents_, nullptr);
    measure_rows(transposed, column_exponents_, nullptr);
    const int imbalance = sum_of(N, row_exponents_) - sum_of(N, column_exponents_);
    Block::sync();
    if (imbalance >= 0) measure_rows(entry, row_exponents_, column_exponents_);
    if constexpr (Condition::Equilibrates) {
      ROLLED
      for (int i = threadIdx.x; i < N; i += Block::Threads) root(i) = Roots::of(entry(i, i));
      Block::sync();
      prefer_roots(imbalance, [&] {
        bool suit = true;
        ROLLED
        for (int e = threadIdx.x; e < N * N; e += Block::Threads) {
          suit &= Roots::bound(entry(e / N, e % N), root(e / N), root(e % N));
        }
        return suit;
      });
    }
    measure_rows(transposed, column_exponents_, row_exponents_);
    return column_exponents_[0] != NotFinite;
  }

  // Finds the rows' exponents, after any `earlier` scaling of the columns.
  template <class Entry>
  static DEVICE void measure_rows(Entry entry, int* exponents, const int* earlier) {
    ROLLED
    for (int i = Block::warp(); i < N; i += Block::Warps) {
      const int exponent = line_exponent(
          N, [&](int j) { return entry(i, j); }, [&](int j) { return earlier ? earlier[j] : 0; });
      if (lane_id() == 0) exponents[i] = exponent;
    }
    Block::sync();
  }

  BlockElimination<T, Block> steps_;
  Strip<T, Block> strip_;
  int row_exponents_[N], column_exponents_[N];
  RealOf<T> of_warps_[Block::Warps], totals_[ceil_div(N, WarpSize)][WarpSize];
  bool all_fit_;
};

// Block b inverts matrix b, in registers laid out by block.cuh.
template <class In, class Out, class Block>
__global__ void __launch_bounds__(Block::Threads)
    inverse_block(const Layout layout, long long /*batch*/, long long /*options*/,
                  const char* input, Out* output, int* info, int* any_failed) {
  __shared__ BlockInverse<In, Out, Block, NoCondition> shared;
  NoCondition none;
  const long long item = blockIdx.x;
  const int outcome = shared.run({input + layout.matrix_offset(item), layout},
                                 output + item * Block::N * Block::N, none);
  if (threadIdx.x == 0) {
    info[item] = outcome;
    if (outcome != 0 && any_failed) *any_failed = 1;
  }
}

template <class In, class Out, class Block, bool Equilibrates, class T = Working<In>>
__global__ void __launch_bounds__(Block::Threads)
    safe_inverse_block(const Layout layout, long long /*batch*/, long long /*options*/,
                       const char* input, Out* output, bool* ok, RealOf<T>* rcond,
                       int* /*any_failed*/, const Terms terms) {
  constexpr int N = Block::N;
  __shared__ BlockInverse<In, Out, Block, Condition<T, N, Equilibrates>> shared;
  Condition<T, N, Equilibrates> condition{terms};
  const long long item = blockIdx.x;
  Out* const result = output + item * N * N;
  const bool accepted = condition.accepts(
      shared.run({input + layout.matrix_offset(item), layout}, result, condition));
  if (threadIdx.x == 0) {
    ok[item] = accepted;
    rcond[item] = condition.rcond();
  }
  if (accepted) return;
  Block::sync();  // these stores must follow other threads' to the same places
  ROLLED
  for (int e = threadIdx.x; e < N * N; e += Block::Threads) {
    result[e] = Format<Out>::narrow(condition.fill(e));
  }
}

}  // namespace cuinv
