// Calls into Python, which throw its exception if they fail.
#pragma once

#include <nanobind/nanobind.h>

#include "python/gil.hpp"

namespace nb = nanobind;

namespace cuinv {

inline nb::object checked(PyObject* result) {
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

nb::object call(nb::handle function, const auto&... arguments) {
  PyObject* pointers[] = {nullptr, arguments.ptr()...};  // the callee may use the first for `self`
  constexpr size_t count = sizeof...(arguments) | PY_VECTORCALL_ARGUMENTS_OFFSET;
  return checked(never_unwinding(
      [&] { return PyObject_Vectorcall(function.ptr(), pointers + 1, count, nullptr); }));
}

inline nb::object attribute(nb::handle object, nb::handle name) {
  return checked(never_unwinding([&] { return PyObject_GetAttr(object.ptr(), name.ptr()); }));
}

inline bool is_true(nb::handle object) {
  if (object.ptr() == Py_False) return false;
  const int truth = PyObject_IsTrue(object.ptr());
  if (truth < 0) throw nb::python_error();
  return truth;
}

inline nb::object interned(const char* text) { return checked(PyUnicode_InternFromString(text)); }

}  // namespace cuinv
