#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <kbay/kbay.hpp>

namespace kbay::python {

namespace nb = nanobind;
using namespace nb::literals;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

DType dtype_named(const std::string& name);
nb::tuple as_tuple(const Shape& shape);

void bind_arrays(nb::module_& module);
void bind_graphs(nb::module_& module);
void bind_plans(nb::module_& module);
void bind_weights(nb::module_& module);

}  // namespace kbay::python
