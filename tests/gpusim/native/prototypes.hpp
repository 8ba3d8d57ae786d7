// Spells out the type of a function for headers.py, as in "int32 *struct **float64".
#pragma once

#include <string>
#include <type_traits>

namespace gpusim {

template <class T, class = void>
constexpr bool is_complete = false;
template <class T>
constexpr bool is_complete<T, std::void_t<decltype(sizeof(T))>> = true;

template <class T>
const char* kind() {
  if (std::is_same_v<T, bool>) return "bool";
  if (std::is_same_v<T, char>) return "char";
  if (std::is_enum_v<T>) return "enum";
  if (std::is_floating_point_v<T>) return "float";
  if (std::is_integral_v<T>) return std::is_signed_v<T> ? "int" : "uint";
  return "struct";
}

template <class Qualified>
std::string describe() {
  using T = std::remove_cv_t<Qualified>;
  if constexpr (std::is_pointer_v<T>) {
    return "*" + describe<std::remove_pointer_t<T>>();
  } else if constexpr (std::is_void_v<T>) {
    return "void";
  } else if constexpr (std::is_function_v<T>) {
    return "function";
  } else if constexpr (is_complete<T>) {
    return kind<T>() + std::to_string(8 * sizeof(T));
  } else {
    return kind<T>();
  }
}

template <class Result, class... Parameters>
std::string prototype(Result (*)(Parameters...)) {
  return (describe<Result>() + ... + (" " + describe<Parameters>()));
}

}  // namespace gpusim
