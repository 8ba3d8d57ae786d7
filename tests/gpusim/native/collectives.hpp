// Instructions that see the whole warp, named like those of arithmetic.hpp. The interpreter has
// already gathered the lanes of the member mask when one of these runs.
#pragma once

#include "arithmetic.hpp"

namespace ptx {

// Computes every result before storing any, because the destination may also be a source.
template <class Compute>
void assign(Row& destination, LaneMask lanes, Compute compute) {
  Row results;
  for (int lane : Lanes{lanes}) results[lane] = compute(lane);
  for (int lane : Lanes{lanes}) destination[lane] = results[lane];
}

enum class Shuffle { kUp, kDown, kButterfly, kIndex };

template <Shuffle mode>
void shuffle(Operands operands, LaneMask lanes) {
  Row &destination = operands[0], &in_range = operands[1];
  const Row &value = operands[2], &selector = operands[3], &control = operands[4];
  const Row& members = operands[5];
  assign(destination, lanes, [&](int lane) {
    const int step = selector[lane] & 31, segment = control[lane] >> 8 & 31;
    const int bound = (lane & segment) | (control[lane] & 31 & ~segment);
    int source = mode == Shuffle::kUp          ? lane - step
                 : mode == Shuffle::kDown      ? lane + step
                 : mode == Shuffle::kButterfly ? lane ^ step
                                               : (lane & segment) | (step & ~segment);
    in_range[lane] = mode == Shuffle::kUp ? source >= bound : source <= bound;
    if (!in_range[lane]) source = lane;
    return has_lane(lanes & members[lane], source) ? value[source] : kPoison;
  });
}

// `decide` takes the members that voted yes, and all the members that voted.
template <class Decide>
void vote(Operands operands, LaneMask lanes, Decide decide) {
  const LaneMask yes = true_lanes(operands[1]);
  assign(operands[0], lanes, [&](int lane) {
    const LaneMask voters = lanes & operands[2][lane];
    return decide(yes & voters, voters);
  });
}

template <class T, T (*combine)(T, T)>
void reduce(Operands operands, LaneMask lanes) {
  const Row &value = operands[1], &members = operands[2];
  assign(operands[0], lanes, [&](int lane) {
    T total = from_register<T>(value[lane]);
    const LaneMask others = lanes & members[lane] & ~lane_bit(lane);
    for (int other : Lanes{others}) total = combine(total, from_register<T>(value[other]));
    return to_register(total);
  });
}

// clang-format off

template <class> constexpr Handler shfl_sync_up = shuffle<Shuffle::kUp>;
template <class> constexpr Handler shfl_sync_down = shuffle<Shuffle::kDown>;
template <class> constexpr Handler shfl_sync_bfly = shuffle<Shuffle::kButterfly>;
template <class> constexpr Handler shfl_sync_idx = shuffle<Shuffle::kIndex>;

template <class T> constexpr Handler redux_sync_add = reduce<T, add<T>>;
template <class T> constexpr Handler redux_sync_min = reduce<T, min<T>>;
template <class T> constexpr Handler redux_sync_max = reduce<T, max<T>>;
template <class T> constexpr Handler redux_sync_and = reduce<T, bit_and<T>>;
template <class T> constexpr Handler redux_sync_or = reduce<T, bit_or<T>>;
template <class T> constexpr Handler redux_sync_xor = reduce<T, bit_xor<T>>;

// clang-format on

template <class>
void vote_sync_ballot(Operands operands, LaneMask lanes) {
  vote(operands, lanes, [](LaneMask yes, LaneMask) { return yes; });
}

template <class>
void vote_sync_any(Operands operands, LaneMask lanes) {
  vote(operands, lanes, [](LaneMask yes, LaneMask) { return yes != 0; });
}

template <class>
void vote_sync_all(Operands operands, LaneMask lanes) {
  vote(operands, lanes, [](LaneMask yes, LaneMask voters) { return yes == voters; });
}

template <class>
void vote_sync_uni(Operands operands, LaneMask lanes) {
  vote(operands, lanes, [](LaneMask yes, LaneMask voters) { return yes == 0 || yes == voters; });
}

template <class>
void activemask(Operands operands, LaneMask lanes) {
  for (int lane : Lanes{lanes}) operands[0][lane] = lanes;
}

}  // namespace ptx
