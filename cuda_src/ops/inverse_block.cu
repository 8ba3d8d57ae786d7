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
    Status status = invert(source, result, condition);
    if (status == Inverted) return 0;
    if (status == OutOfRange) {
      const auto entry = [&](int i, int j) {
        T x = source(i, j);
        if constexpr (Condition::IsOn) x = condition.add_ridge(x, i == j);
        return x;
      };
      if (!measure(entry)) return fail(result, 0);
      status = invert_equilibrated(entry, result, condition);
      if (status == Inverted) return 0;
    }
    return fail(result, status != OutOfRange ? status : MustFit<Out, Condition> ? N + 1 : 0);
  }

 private:
  DEVICE Status invert(Source<In> source, Out* result, Condition& condition) {
    Registers a;
    if (source.is_dense(N)) {
      strip_.load(reinterpret_cast<const In*>(source.data), a);
    } else {
      strip_.gather(source, source.layout.by_columns(), a);
    }
    const auto with_ridge = [&](auto& condition, int i, int c) {
      a[i][c] = condition.add_ridge(a[i][c], Block::row(i) == Block::left() + c);
      return within_edge(a, i, c);
    };
    if constexpr (Condition::Equilibrates) {
      const bool in_reach =
          equilibrate(a, [&](int i, int c) { return with_ridge(condition, i, c); });
      // Whatever the exponents, this shows whether the matrix is finite.
      condition.matrix_norm = norm([&](int i, int c) { return within_edge(a, i, c); });
      if (!in_reach) return OutOfRange;
    } else if constexpr (Condition::IsOn) {
      condition.matrix_norm = norm([&](int i, int c) { return with_ridge(condition, i, c); });
    }
    const Status status = eliminate(a, [](T pivot) { return is_moderate(pivot); });
    if (status != Inverted) return status;
    const auto unscale = [&](int i, int j, T x) {
      if constexpr (Condition::Equilibrates) {
        return QuickScaling<T>::scale(x, column_exponents_[i] + row_exponents_[j]);
      } else {
        return x;
      }
    };
    return store(a, result, condition, unscale) ? Inverted : OutOfRange;
  }

  static DEVICE T within_edge(const Registers& a, int i, int c) {
    return select(Block::row(i) < N && Block::left() + c < N, a[i][c], T{});
  }

  // Sets the registers to entry(i, c), equilibrated. Returns whether the scaling was within reach.
  template <class Entry>
  DEVICE bool equilibrate(Registers& a, Entry entry) {
    using Scaling = QuickScaling<T>;
    ROLLED
    for (int i = threadIdx.x; i < N; i += Block::Threads) row_exponents_[i] = Scaling::ZeroRow;
    Block::sync();
    UNROLL
    for (int i = 0; i < Block::Rows; i++) {
      const unsigned place = Block::row(i) - Block::left();
      T diagonal{};
      UNROLL
      for (int c = 0; c < Block::Columns; c++) {
        a[i][c] = entry(i, c);
        diagonal = select(c == place, a[i][c], diagonal);
      }
      if (Block::row(i) < N && place < Block::Columns) root(Block::row(i)) = Roots::of(diagonal);
      const int r = largest_of_lanes<Across>(Scaling::template of_row<Block::Columns>(a[i]));
      if (Block::row(i) < N && !(lane_id() & Across)) atomicMax(row_exponents_ + Block::row(i), r);
    }
    Block::sync();
    prefer_roots([&] {
      bool suit = true;  // beyond the edge, the entries are zero, and any root will do
      UNROLL
      for (int c = 0; c < Block::Columns; c++) {
        const int of_column = root(min(Block::left() + c, N - 1u));
        UNROLL
        for (int i = 0; i < Block::Rows; i++) {
          suit &= Roots::bound(a[i][c], root(min(Block::row(i), N - 1u)), of_column);
        }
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

  // The roots of the diagonal wait here until the columns' exponents are found.
  DEVICE int& root(int i) { return column_exponents_[i]; }

  // Gives the rows the roots for their exponents, if those suit the matrix. bound_mine() says
  // whether they bound this thread's share of the entries.
  template <class Test>
  DEVICE void prefer_roots(Test bound_mine) {
    Roots all;
    ROLLED
    for (int i = lane_id(); i < N; i += WarpSize) all.include(root(i));
    if (all.template are_spread<WarpSize - 1>() &&
        largest_of_warps(__any_sync(AllLanes, !bound_mine()) ? 1 : 0) == 0) {
      ROLLED
      for (int i = threadIdx.x; i < N; i += Block::Threads) {
        if (row_exponents_[i] != NotFinite) row_exponents_[i] = root(i);
      }
    }
    Block::sync();
  }

  // Makes the second try, for a matrix whose elimination left the range of its type.
  template <class Entry>
  DEVICE Status invert_equilibrated(Entry entry, Out* result, Condition& condition) {
    const auto scale = [&](int i, int j, T x) {
      return times_power_of_two(x, -row_exponents_[i] - column_exponents_[j]);
    };
    Registers a;
    strip_.gather([&](int i, int j) { return scale(i, j, entry(i, j)); }, false, a);
    if constexpr (Condition::Equilibrates) {
      condition.matrix_norm = norm([&](int i, int c) { return within_edge(a, i, c); });
    }
    const Status status = eliminate(a, [](T pivot) { return is_usable(pivot); });
    if (status != Inverted) return status;
    const bool all_fit =
        store(a, result, condition, [&](int i, int j, T x) { return scale(j, i, x); });
    return all_fit || !MustFit<Out, Condition> ? Inverted : OutOfRange;
  }

  template <class Trusted>
  DEVICE Status eliminate(Registers& a, Trusted trusted) {
    steps_.run(a);
    return status_of_pivots(N, [&](int k) { return steps_.pivot(k); }, trusted);
  }

  // Returns whether the result is finite as stored.
  template <class Adjust>
  DEVICE bool store(const Registers& a, Out* result, Condition& condition, Adjust adjust) {
    if constexpr (Condition::IsOn) measure_inverse(a, condition, adjust);
    if (threadIdx.x == 0) all_fit_ = true;
    bool mine_fit = true;
    strip_.scatter(a, steps_, [&](int i, int j, T entry) {
      const T x = adjust(i, j, entry);
      mine_fit &= fits<Out>(x);
      result[i * N + j] = Format<Out>::narrow(x);
    });
    if (!mine_fit) all_fit_ = false;
    Block::sync();
    return all_fit_;
  }

  template <class Adjust>
  DEVICE void measure_inverse(const Registers& a, Condition& condition, Adjust adjust) {
    const auto entry = [&](int i, int c, bool as_stored) {
      const unsigned step = steps_.step_of(i, Block::top()), j = steps_.final_column(c);
      const T y = a[i][c] * steps_.scale(step);
      const T x = as_stored ? adjust(step, steps_.pivot_row(min(j, N - 1u)), y) : y;
      return select(Block::row(i) < N && j < N, x, T{});
    };
    const auto normed = [&](int i, int c) { return entry(i, c, !Condition::Equilibrates); };
    Block::sync();  // this waits for the scales
    condition.inverse_norm = norm(normed);
    if constexpr (IsHalf<Out>) {
      condition.underflows = false;
      const int top = Condition::Equilibrates ? top_exponent() : 0;
      if (!condition.template may_underflow<Out>(top)) return;
      Underflow<Out, Condition::Equilibrates> underflow;
      UNROLL
      for (int i = 0; i < Block::Rows; i++) {
        UNROLL
        for (int c = 0; c < Block::Columns; c++) underflow.include(entry(i, c, true), normed(i, c));
      }
      condition.underflows = underflow.found(
          [&](float x) { return largest_of_warps(largest_of_lanes<WarpSize - 1>(x)); });
    }
  }

  // Returns a bound on the sum of a row's exponent and a column's, which is at least 0.
  DEVICE int top_exponent() const {
    int row = 0, column = 0;
    ROLLED
    for (int i = lane_id(); i < N; i += WarpSize) {
      row = max(row, row_exponents_[i]), column = max(column, column_exponents_[i]);
    }
    return group_max(row) + group_max(column);
  }

  // Returns the 1-norm of a matrix, where entry(i, c) gives this thread's share of it.
  template <class Entry>
  DEVICE RealOf<T> norm(Entry entry) {
    const auto largest = Condition::template norm<Block::Rows, Block::Columns, Down>(entry);
    return largest_of_warps(largest_of_lanes<Across>(largest));
  }

  DEVICE RealOf<T> largest_of_warps(RealOf<T> largest) {
    if (lane_id() == 0) norms_[Block::warp()] = largest;
    Block::sync();
    UNROLL
    for (int warp = 0; warp < Block::Warps; warp++) largest = larger(largest, norms_[warp]);
    Block::sync();
    return largest;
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
    ROLLED
    for (int i = Block::warp(); i < N; i += Block::Warps) {
      const int exponent =
          line_exponent(N, 0, [&](int j) { return entry(i, j); }, [](int) { return 0; });
      if (lane_id() == 0) row_exponents_[i] = exponent;
      if (Condition::Equilibrates && lane_id() == 0) root(i) = Roots::of(entry(i, i));
    }
    Block::sync();
    if constexpr (Condition::Equilibrates) {
      prefer_roots([&] {
        bool suit = true;
        ROLLED
        for (int e = threadIdx.x; e < N * N; e += Block::Threads) {
          suit &= Roots::bound(entry(e / N, e % N), root(e / N), root(e % N));
        }
        return suit;
      });
    }
    ROLLED
    for (int j = Block::warp(); j < N; j += Block::Warps) {
      const int exponent = line_exponent(
          N, 0, [&](int i) { return entry(i, j); }, [&](int i) { return row_exponents_[i]; });
      if (lane_id() == 0) column_exponents_[j] = exponent;
    }
    Block::sync();
    return column_exponents_[0] != NotFinite;
  }

  BlockElimination<T, Block> steps_;
  Strip<T, Block> strip_;
  int row_exponents_[N], column_exponents_[N];
  RealOf<T> norms_[Block::Warps];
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
