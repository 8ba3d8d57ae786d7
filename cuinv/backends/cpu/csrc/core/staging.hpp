// Kernels take dense matrices in working precision. This brings any other layout or precision to
// that form, and rounds results back, a cache-sized chunk at a time.
#pragma once

#include <cstring>

#include "core/buffer.hpp"
#include "core/half.hpp"
#include "core/job.hpp"
#include "core/numbers.hpp"
#include "core/transpose.hpp"

namespace cuinv::CUINV_ISA {

constexpr Index element_bytes(const Matrices& matrices) {
  const Format format = matrices.format;
  return (is_half(format) ? 2 : format == Format::float64 ? 8 : 4) * (matrices.is_complex ? 2 : 1);
}

constexpr bool is_dense(const Matrices& matrices) {
  const Index element = element_bytes(matrices), row = matrices.columns * element;
  return matrices.batch_rank == 1 && matrices.batch_strides[0] == matrices.rows * row &&
         matrices.row_stride == row && matrices.column_stride == element;
}

// Describes a dense batch. `step` must outlive the description, which points to it.
inline Matrices dense(const void* data, Format format, bool is_complex, Index rows, Index columns,
                      Index& step) {
  Matrices a{static_cast<const std::byte*>(data),
             format,
             is_complex,
             rows,
             columns,
             0,
             0,
             1,
             nullptr,
             &step};
  a.column_stride = element_bytes(a);
  a.row_stride = columns * a.column_stride;
  step = rows * a.row_stride;
  return a;
}

constexpr Matrices transposed(Matrices a) {
  const Matrices own = a;
  a.rows = own.columns, a.row_stride = own.column_stride;
  a.columns = own.rows, a.column_stride = own.row_stride;
  return a;
}

// Whether a kernel can read these matrices where they are, with no copy.
template <class Real>
bool is_usable(const Matrices& a) {
  return !is_half(a.format) && is_dense(a) &&
         reinterpret_cast<std::uintptr_t>(a.data) % alignof(Real) == 0;
}

// Whether the matrices' transposes are dense, as those of torch's results are.
constexpr bool lies_by_columns(const Matrices& a) {
  return !is_dense(a) && is_dense(transposed(a));
}

// Calls f.operator()<Z>() with the Numbers in which these matrices are computed.
template <class F>
auto with_numbers(const Matrices& matrices, F f) {
  const auto in = [&]<class Real>(Real) {
    return matrices.is_complex ? f.template operator()<Numbers<Real, 2>>()
                               : f.template operator()<Numbers<Real, 1>>();
  };
  return matrices.format == Format::float64 ? in(double{}) : in(float{});
}

// Items [first, first + count) of a batch, and copies of the last to make `padded` in all.
struct Chunk {
  Index first, count, padded;
};

// Returns how many items of `length` numbers a chunk holds. A chunk has whole groups, stays in the
// L1 cache along with its results, and is no longer than needed.
template <class Real>
constexpr Index chunk_capacity(Index length, Index needed, int group) {
  return round_up(smaller(divide_up(8 << 10, length * sizeof(Real)), needed), group);
}

// Lanes that f captures can stay in registers only if it is an INLINE_LAMBDA.
template <class F>
INLINE void for_each_chunk(Index first, Index last, Index capacity, int group, F f) {
  for (; first < last; first += capacity) {
    const Index count = smaller(capacity, last - first);
    f(Chunk{first, count, round_up(count, group)});
  }
}

inline Index offset_of(const Matrices& matrices, Index item) {
  Index offset = 0;
  for (int axis = matrices.batch_rank - 1; axis > 0; axis--) {
    offset += item % matrices.batch_shape[axis] * matrices.batch_strides[axis];
    item /= matrices.batch_shape[axis];
  }
  return offset + item * matrices.batch_strides[0];
}

inline const std::byte* locate(const Matrices& matrices, Index item) {
  return matrices.data + offset_of(matrices, item);
}

template <int ElementBytes>
void gather_elements(const Matrices matrices, Index first, Index count, std::byte* to) {
  constexpr int Few = 64;
  if (const Index length = matrices.rows * matrices.columns; length <= Few) {  // one flat loop
    Index offsets[Few], e = 0;
    for (Index i = 0; i < matrices.rows; i++) {
      for (Index j = 0; j < matrices.columns; j++)
        offsets[e++] = i * matrices.row_stride + j * matrices.column_stride;
    }
    for (Index item = first; item < first + count; item++) {
      const std::byte* from = locate(matrices, item);
      for (e = 0; e < length; e++, to += ElementBytes)
        std::memcpy(to, from + offsets[e], ElementBytes);
    }
    return;
  }
  for (Index item = first; item < first + count; item++) {
    const std::byte* row = locate(matrices, item);
    for (Index i = 0; i < matrices.rows; i++, row += matrices.row_stride) {
      for (Index j = 0; j < matrices.columns; j++, to += ElementBytes) {
        std::memcpy(to, row + j * matrices.column_stride, ElementBytes);
      }
    }
  }
}

// Gathers matrices that lie by columns, as torch's results do. Word has the size of an element. A
// row must fill at least one vector, and its last vector overlaps the one before.
template <class Word>
void gather_columns(const Matrices matrices, Index first, Index count, Word* to) {
  struct Place {
    Word* address;
    INLINE void operator=(Vector<Word> v) const { store(address, v); }
  };
  const Index rows = matrices.rows, columns = matrices.columns;
  for (Index item = first; item < first + count; item++, to += rows * columns) {
    for (Index j = 0; j < columns; j += Width<Word>) {
      const Index left = smaller(j, columns - Width<Word>);
      const std::byte* from = locate(matrices, item) + left * matrices.column_stride;
      runs_to_lanes<0>(
          [=](int lane) {
            return reinterpret_cast<const Word*>(from + lane * matrices.column_stride);
          },
          [=](int i) { return Place{to + i * columns + left}; }, rows);
    }
  }
}

// Copies matrices [first, first + count) to dense memory, in the format that they have.
NOINLINE inline void gather(const Matrices& matrices, Index first, Index count, void* dense) {
  const Index element = element_bytes(matrices);
  auto* to = static_cast<std::byte*>(dense);
  if (is_dense(matrices)) {
    std::memcpy(to, locate(matrices, first), count * matrices.batch_strides[0]);
    return;
  }
  if (matrices.row_stride == element && matrices.rows * element >= 16 &&
      matrices.columns * element >= VectorBytes) {
    if (element == 4) return gather_columns(matrices, first, count, static_cast<float*>(dense));
    if (element == 8) return gather_columns(matrices, first, count, static_cast<double*>(dense));
  }
  for_each_constant<4>([&](auto power) {
    if (element == 2 << power) gather_elements<(2 << power)>(matrices, first, count, to);
  });
}

// Copies dense matrices into a result that is not dense.
NOINLINE inline void scatter(const void* from, Index first, Index count, const Result& result) {
  const Matrices to = *result.layout;
  Index step;
  const Matrices source = dense(from, to.format, to.is_complex, to.rows, to.columns, step);
  auto* const data = static_cast<std::byte*>(result.data);
  if (lies_by_columns(to)) return gather(transposed(source), 0, count, data + offset_of(to, first));
  for_each_constant<4>([&](auto power) {
    constexpr int Element = 2 << power;
    if (element_bytes(to) != Element) return;
    const std::byte* next = source.data;
    for (Index item = first; item < first + count; item++) {
      std::byte* row = data + offset_of(to, item);
      for (Index i = 0; i < to.rows; i++, row += to.row_stride) {
        for (Index j = 0; j < to.columns; j++, next += Element)
          std::memcpy(row + j * to.column_stride, next, Element);
      }
    }
  });
}

template <class Real>
bool is_finite(const Real* in, Index length) {
  for (Index e = 0; e < length; e++) {
    if (!__builtin_isfinite(in[e])) return false;
  }
  return true;
}

template <class Real>
void fill_nan(Real* out, Index length) {
  for (Index e = 0; e < length; e++) out[e] = __builtin_nan("");
}

// Zeroes the results of a group's failed items. Each result is `length` dense reals.
template <int Group, class Real>
INLINE void zero_failed(const int* info, Real* results, Index length) {
  int any_failed = 0;
  for (int item = 0; item < Group; item++) any_failed |= info[item];
  for (int item = 0; any_failed && item < Group; item++) {
    if (info[item]) std::memset(results + item * length, 0, length * sizeof(Real));
  }
}

// Hands out chunks of a batch, in place where they already suit the kernels.
template <class Real>
class Reader {
 public:
  NOINLINE Reader(const Matrices& matrices, Index capacity)
      : matrices_(matrices),
        length_(matrices.rows * matrices.columns * (matrices.is_complex ? 2 : 1)),
        usable_in_place_(is_usable<Real>(matrices)),
        is_one_repeated_(matrices.batch_rank == 1 && matrices.batch_strides[0] == 0),
        staged_(round_up(capacity * length_, Width<Real>)),
        halves_(is_half(matrices.format) ? round_up(capacity * length_, Width<Real>) : 0) {}

  void commit(Chunk) const {}
  INLINE const Real* place(Chunk chunk) {
    if (length_ == 0) return nullptr;
    if (!usable_in_place_ || chunk.count < chunk.padded) return stage(chunk);
    return reinterpret_cast<const Real*>(matrices_.data) + chunk.first * length_;
  }

 private:
  NOINLINE const Real* stage(Chunk chunk) {
    const auto [first, count, padded] = chunk;
    if (is_one_repeated_ && padded <= staged_count_) return staged_;
    if (!is_half(matrices_.format)) {
      gather(matrices_, first, count, staged_);
    } else if constexpr (std::is_same_v<Real, float>) {
      gather(matrices_, first, count, halves_);
      widen(matrices_.format, halves_, staged_, count * length_);
    }
    for (Index i = count; i < padded; i++) {
      std::memcpy(staged_ + i * length_, staged_ + (count - 1) * length_, length_ * sizeof(Real));
    }
    staged_count_ = padded;
    return staged_;
  }

  const Matrices& matrices_;
  const Index length_;
  const bool usable_in_place_, is_one_repeated_;
  SmallBuffer<Real> staged_;
  SmallBuffer<std::uint16_t> halves_;
  Index staged_count_ = 0;
};

// Lends room for a chunk's results, of `length` numbers each. The room is the output itself if its
// layout and precision suit the kernels. An empty Result stands for one that is not wanted.
template <class Real>
class Writer {
 public:
  NOINLINE Writer(Result result, Index length, Index capacity)
      : result_(result), length_(length), staged_(round_up(capacity * length, Width<Real>)) {}

  Real* place(Chunk chunk) const { return is_in_place(chunk) ? output<Real>(chunk) : staged_; }

  void commit(Chunk chunk) const {
    if (result_.data && !is_in_place(chunk)) store_staged(chunk);
  }

 private:
  NOINLINE void store_staged(Chunk chunk) const {
    const auto [data, format, layout] = result_;
    void *const staged = staged_, *to = output<Real>(chunk);
    if constexpr (std::is_same_v<Real, float>) {
      if (is_half(format)) {
        to = output<std::uint16_t>(chunk);
        narrow(format, staged_, static_cast<std::uint16_t*>(layout ? staged : to),
               chunk.count * length_);
      }
    }
    if (layout) {
      scatter(staged, chunk.first, chunk.count, result_);
    } else if (!is_half(format)) {
      std::memcpy(to, staged, chunk.count * length_ * sizeof(Real));
    }
  }

  bool is_in_place(Chunk chunk) const {
    return result_.data && chunk.count == chunk.padded && !is_half(result_.format) &&
           !result_.layout;
  }
  template <class Stored>
  Stored* output(Chunk chunk) const {
    return static_cast<Stored*>(result_.data) + chunk.first * length_;
  }

  const Result result_;
  const Index length_;
  SmallBuffer<Real> staged_;
};

}  // namespace cuinv::CUINV_ISA
