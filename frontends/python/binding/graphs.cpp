// Building graphs, for traced functions.
#include "binding.hpp"

namespace kbay::python {
namespace {

/// NumPy's scalars count as numbers too.
Argument argument_from(nb::handle object) {
  if (nb::isinstance<Value>(object)) return nb::cast<Value>(object);
  if (nb::isinstance<nb::bool_>(object)) return Value(nb::cast<bool>(object));
  if (nb::isinstance<nb::str>(object)) return nb::cast<std::string>(object);
  if (Shape list; (nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object)) &&
                  nb::try_cast(object, list))
    return list;
  if (!nb::hasattr(object, "__len__")) {
    if (std::int64_t whole = 0; PyIndex_Check(object.ptr()) != 0 && nb::try_cast(object, whole))
      return Value(whole);
    if (double real = 0; nb::try_cast(object, real)) return Value(real);
  }
  throw nb::type_error(("an op takes traced values, numbers, lists of integers and text, and got " +
                        std::string(nb::inst_name(object).c_str()) +
                        "; pass an array as an argument of the function")
                           .c_str());
}

/// Returns one Value, or a tuple of several. A keyword that is None is left out.
nb::object call(const Graph& graph, const std::string& name, const nb::args& arguments,
                const nb::kwargs& named) {
  std::vector<Argument> positional;
  for (const nb::handle argument : arguments) positional.push_back(argument_from(argument));
  std::map<std::string, Argument> keywords;
  for (const auto [keyword, argument] : named) {
    if (!argument.is_none())
      keywords.emplace(nb::cast<std::string>(keyword), argument_from(argument));
  }
  const std::vector<Value> results = call_function(graph, name, positional, keywords);
  return results.size() == 1 ? nb::cast(results[0]) : nb::tuple(nb::cast(results));
}

void bind_operators(nb::class_<Value>& value) {
  const auto bind = [&](const std::string& method, const char* op, bool is_reversed) {
    value.def(("__" + method + "__").c_str(),
              [op, is_reversed](const Value& self, nb::handle other) {
                std::vector<Argument> operands{self, argument_from(other)};
                if (is_reversed) std::swap(operands[0], operands[1]);
                return call_function(self.graph(), op, operands, {})[0];
              });
  };
  for (const auto& [method, op] : std::map<std::string, const char*>{{"add", "add"},
                                                                     {"sub", "sub"},
                                                                     {"mul", "mul"},
                                                                     {"truediv", "div"},
                                                                     {"floordiv", "floor_divide"},
                                                                     {"mod", "remainder"},
                                                                     {"pow", "pow"},
                                                                     {"matmul", "matmul"},
                                                                     {"and", "bitwise_and"},
                                                                     {"or", "bitwise_or"},
                                                                     {"xor", "bitwise_xor"}}) {
    bind(method, op, false);
    bind("r" + method, op, true);
  }
  for (const char* const op : {"eq", "ne", "lt", "le", "gt", "ge"}) bind(op, op, false);
  for (const auto& [method, op] :
       {std::pair{"__neg__", "neg"}, {"__abs__", "abs"}, {"__invert__", "bitwise_not"}})
    value.def(method, [name = op](const Value& self) { return call_op(name, {self})[0]; });
}

}  // namespace

void bind_graphs(nb::module_& module) {
  nb::class_<TensorSpec>(module, "TensorSpec")
      .def("__init__", [](TensorSpec* self, const std::string& dtype, const Shape& shape) {
        new (self) TensorSpec{dtype_named(dtype), shape};
      });
  nb::class_<Value> value(
      module, "Value",
      "A tensor inside a traced function. It has a shape and a dtype, and no data.");
  value.def_prop_ro("shape", [](const Value& self) { return as_tuple(self.shape()); })
      .def_prop_ro("ndim", [](const Value& self) { return self.shape().size(); })
      .def_prop_ro("dtype", [](const Value& self) { return to_string(self.dtype()); })
      .def_prop_ro(
          "T", [](const Value& self) { return transpose(self); }, "With the last two axes swapped.")
      .def("__bool__",
           [](const Value&) -> bool {
             throw nb::type_error("a traced value has no data to branch on: use kbay.ops.where");
           })
      .def("__repr__", [](const Value& self) {
        return "<kbay.Value " + to_string(TensorSpec{self.dtype(), self.shape()}) + ">";
      });
  value.attr("__array_ufunc__") = nb::none();  // so that NumPy leaves `scalar * value` to us
  bind_operators(value);
  nb::class_<Graph>(module, "Graph")
      .def(nb::init<>())
      .def_static("parse",
                  [](const std::string& text, const std::map<std::string, TensorSpec>& known,
                     const std::map<std::string, std::int64_t>& sizes) {
                    return Graph::parse(text, known, {}, sizes);
                  })
      .def("input", &Graph::input)
      .def("output", &Graph::output)
      .def("call", call)
      .def("to_text", &Graph::to_text);
}

}  // namespace kbay::python
