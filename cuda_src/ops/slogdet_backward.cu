// The gradient of a log-determinant is g A^-H. It is zero where A is singular and g is zero.
#include "ops/inverse_step.cuh"

namespace cuinv {

template <class In, class Out, class Design, class T = Working<In>>
__global__ void __launch_bounds__(Design::Threads)
    slogdet_backward(const Layout layout, const Layout g_layout, long long batch,
                     long long /*options*/, const char* input, const char* gradients, Out* output) {
  const Share items = Design::share_of_warp(batch);
  if (Inverter<In, T, Design>::can_leave(items)) return;
  constexpr int N = Design::N;
  const T g = number_of<In>(Design::item_or_last(items), gradients, g_layout);
  Inverter<In, T, Design> inverter(input, layout, items);
  NoCondition none;
  const Status status = inverter.invert(none, [&](Status found, auto each) {
    const bool is_unused = found != Inverted && is_zero(g);
    inverter.store(output, [&](auto put) {
      each([&](int i, int j, T x) { put(j, i, select(is_unused, T{}, g * conjugate(x))); });
    });
  });

  inverter.for_each_retry(status, [&](int m, auto retry) {
    Out* const result = output + (items.first + m) * N * N;
    const T its_g = shuffle(g, m * Design::Lanes);
    const auto put = [=](int i, int j, T x) {
      result[j * N + i] = Format<Out>::narrow(its_g * conjugate(x));
    };
    const int info = retry.run(entries_of<In>(items.first + m, input, layout), put, none);
    if (info == 0 || !is_zero(its_g)) return;
    __syncwarp();
    ROLLED
    for (int e = lane_id(); e < N * N; e += WarpSize) result[e] = Format<Out>::narrow(T{});
  });
}

}  // namespace cuinv
