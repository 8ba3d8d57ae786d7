// The arguments of one of ATen's operations, and calls of its C++ functions with them.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <new>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "python/libtorch.hpp"

namespace cuinv {

// A letter for each argument, and how many tensors the operation returns. T is a tensor, b a flag
// and s a string. S is an optional string, and D an optional double. The tensors come first.
using Signature = std::tuple<std::string, size_t>;

// Takes over the arguments on the ABI's stack, which the results will overwrite.
class Arguments {
 public:
  static constexpr size_t Capacity = 5;

  Arguments(const Libtorch& torch, std::string_view kinds, const Word* stack)
      : torch_(torch), kinds_(kinds) {
    for (size_t i = 0; i < kinds.size(); i++) {
      const bool is_optional = kinds[i] == 'S' || kinds[i] == 'D';
      auto* box = is_optional ? reinterpret_cast<Word*>(stack[i]) : nullptr;
      is_given_[i] = !is_optional || box;
      words_[i] = box ? *box : stack[i];
      if (box) torch.release_box(box);
    }
  }
  Arguments(const Arguments&) = delete;
  ~Arguments() {
    for (size_t i = 0; i < size(); i++) {
      if (kinds_[i] == 'T') torch_.release(words_[i]);
      if (is_text(i)) torch_.release_text(words_[i]);
    }
  }

  size_t size() const { return kinds_.size(); }
  Word operator[](size_t i) const { return words_[i]; }
  bool is_given(size_t i) const { return is_given_[i]; }
  bool is_text(size_t i) const { return is_given_[i] && (kinds_[i] == 's' || kinds_[i] == 'S'); }

  template <class T>
  T as(size_t i) const {
    if constexpr (std::is_same_v<T, std::string_view>) {
      return torch_.text(words_[i]);
    } else if constexpr (std::is_arithmetic_v<T>) {
      return std::bit_cast<T>(words_[i]);
    } else {
      return is_given_[i] ? T(as<typename T::value_type>(i)) : T();
    }
  }

 private:
  const Libtorch& torch_;
  const std::string_view kinds_;
  Word words_[Capacity]{};
  bool is_given_[Capacity]{};
};

// The ABI's own way to call an operation would turn torch's exception into a status, and log it.
class AtenFunction {
 public:
  // Unless `keys` is zero, the function takes that set of dispatch keys before the arguments.
  AtenFunction(const Libtorch& torch, const Signature& signature, std::uintptr_t address,
               Word keys = 0)
      : torch_(torch), call_(find(signature)), address_(address), keys_(keys) {}

  void operator()(const Arguments& arguments, Word* results) const {
    (this->*call_)(arguments, results);
  }

 private:
  using Call = void (AtenFunction::*)(const Arguments&, Word*) const;

  struct Tensor {
    ~Tensor() {}  // so that it is returned in memory, as an at::Tensor is
    void* impl;
  };

  static Call find(const Signature& signature) {
    const auto& [kinds, results] = signature;
    const auto is = [&](std::string_view own, size_t count) {
      return signature == Signature(own, count);
    };
    // A tensor or a flag takes one word, and a function ignores the words that it lacks.
    if (kinds.size() <= Arguments::Capacity && kinds.find_first_not_of("Tb") == kinds.npos) {
      if (results == 1) return &AtenFunction::call<1, Word, Word, Word, Word, Word>;
      if (results == 2) return &AtenFunction::call<2, Word, Word, Word, Word, Word>;
      if (results == 3) return &AtenFunction::call<3, Word, Word, Word, Word, Word>;
      if (results == 4) return &AtenFunction::call<4, Word, Word, Word, Word, Word>;
    }
#ifdef __GLIBCXX__  // the mangled names ask for this library's types
    using Text = std::string_view;
    using std::optional;
    if (is("Tsb", 0)) return &AtenFunction::call<0, Word, Text, Word>;
    if (is("Ts", 1)) return &AtenFunction::call<1, Word, Text>;
    if (is("TS", 1)) return &AtenFunction::call<1, Word, optional<Text>>;
    if (is("Ts", 2) || is("Tsb", 2)) return &AtenFunction::call<2, Word, Text, Word>;
    if (is("TbS", 3)) return &AtenFunction::call<3, Word, Word, optional<Text>>;
    if (is("TbbS", 3)) return &AtenFunction::call<3, Word, Word, Word, optional<Text>>;
    if (is("TTDS", 4)) return &AtenFunction::call<4, Word, Word, optional<double>, optional<Text>>;
#endif
    throw std::invalid_argument("no call has this signature");
  }

  template <size_t Count, class... Parameters>
  void call(const Arguments& arguments, Word* results) const {
    constexpr std::index_sequence_for<Parameters...> places;
    if constexpr (Count == 0) {
      invoke<void, Parameters...>(arguments, places);
    } else {
      using Results = decltype(std::tuple_cat(std::array<Tensor, Count>()));
      const Results found = invoke<Results, Parameters...>(arguments, places);
      std::apply([&](const auto&... tensors) { ((*results++ = adopt(tensors)), ...); }, found);
    }
  }

  template <class Results, class... Parameters, size_t... I>
  Results invoke(const Arguments& arguments, std::index_sequence<I...>) const {
    const auto keyed = reinterpret_cast<Results (*)(Word, Parameters...)>(address_);
    const auto plain = reinterpret_cast<Results (*)(Parameters...)>(address_);
    return keys_ ? keyed(keys_, arguments.as<Parameters>(I)...)
                 : plain(arguments.as<Parameters>(I)...);
  }

  Word adopt(const Tensor& tensor) const {
    Word handle;
    if (torch_.undefined(&handle)) throw std::bad_alloc();
    Libtorch::impl(handle) = tensor.impl;  // an undefined tensor holds no reference to drop
    return handle;
  }

  const Libtorch& torch_;
  const Call call_;
  const std::uintptr_t address_;
  const Word keys_;
};

}  // namespace cuinv
