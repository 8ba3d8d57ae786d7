// The Python interface of the kernels that patch_torch registers, which _kernels.pyi describes.
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "python/info_check.hpp"
#include "python/override.hpp"

void cuinv_bind_patch(nb::module_& module) {
  using namespace cuinv;
  using Exits = AtenKernel::Exits;

  nb::class_<Libtorch>(module, "Libtorch").def(nb::init<const Libtorch::Finder&>());
  nb::class_<Recipe>(module, "Recipe")
      .def(nb::init<size_t, std::vector<Recipe::Output>, const std::vector<size_t>&,
                    std::vector<Recipe::Step>, std::optional<Recipe::Watch>>());

  nb::class_<AtenKernel>(module, "AtenKernel")
      .def_static("set_dormant", &AtenKernel::set_dormant)
      .def("make_entry", [](nb::handle kernel) {
        kernel.inc_ref();  // another thread may be inside it even while Python exits
        return nb::cast<AtenKernel&>(kernel).make_entry();
      });
  nb::class_<Gate, AtenKernel>(module, "Gate")
      .def(nb::init<const Libtorch&, const Signature&, Exits, Word, std::vector<std::int32_t>,
                    bool>(),
           nb::keep_alive<1, 2>());
  nb::class_<InfoCheck, AtenKernel>(module, "InfoCheck")
      .def(nb::init<const Libtorch&, const Signature&, Exits>(), nb::keep_alive<1, 2>());
  nb::class_<Override, AtenKernel>(module, "Override")
      .def(nb::init<const Libtorch&, const Signature&, Exits, size_t>(), nb::keep_alive<1, 2>())
      .def_static("count_in", &Override::count_in)
      .def_static("keep", &Override::keep, nb::arg().none())
      .def_static("forget", [] { Cookbook::instance().clear(); });
}
