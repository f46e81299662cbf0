// kbay._core. The Python files beside it make the public API from this.
#include "arrays.hpp"
#include "memory_pool.hpp"
#include "openmp.hpp"

namespace kbay::python {
namespace {

const char* exception_for(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument:
    case ErrorCode::syntax:
    case ErrorCode::limit: return "InvalidArgumentError";
    case ErrorCode::unsupported: return "UnsupportedError";
    case ErrorCode::unavailable: return "UnavailableError";
    case ErrorCode::out_of_memory: return "OutOfMemoryError";
    case ErrorCode::file: return "FileError";
    case ErrorCode::data_fault: return "DataError";
    case ErrorCode::plugin: break;
  }
  return "Error";
}

void translate(const std::exception_ptr& thrown, void*) try {
  std::rethrow_exception(thrown);
} catch (const Error& error) {
  // A message may quote bytes of a file that are not UTF-8.
  const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "replace");
  PyErr_SetObject(nb::module_::import_("kbay._errors").attr(exception_for(error.code())).ptr(),
                  message.ptr());
}

void bind_runtime(nb::module_& module) {
  nb::class_<PlanOptions>(module, "PlanOptions")
      .def(nb::init<>())
      .def_rw("tune", &PlanOptions::tune)
      .def_rw("race_seconds", &PlanOptions::race_seconds)
      .def_rw("engines", &PlanOptions::engines)
      .def_rw("exclude", &PlanOptions::exclude)
      .def_rw("max_workspace_bytes", &PlanOptions::max_workspace_bytes)
      .def_rw("fuse", &PlanOptions::fuse)
      .def_rw("skip_passes", &PlanOptions::skip_passes)
      .def_rw("deterministic", &PlanOptions::deterministic)
      .def_rw("allow_tf32", &PlanOptions::allow_tf32)
      .def_rw("allow_int8", &PlanOptions::allow_int8)
      .def_rw("exact_specials", &PlanOptions::exact_specials)
      .def_rw("flush_subnormals", &PlanOptions::flush_subnormals);
  nb::class_<Device>(module, "Backend", "A device with its engines, from `kbay.backend`.")
      .def_prop_ro("name", [](const Device& self) { return self.backend.name(); })
      .def_prop_ro("description", [](const Device& self) { return self.backend.description(); })
      .def(
          "with_fallback",
          [](const Device& self, const Device& other) {
            return std::make_shared<Device>(self.backend.with_fallback(other.backend));
          },
          "other"_a, "This backend, but an op that it lacks runs on `other`, with a warning.")
      .def("__repr__", [](const Device& self) {
        return "<kbay.Backend " + self.backend.name() + ": " + self.backend.description() + ">";
      });
  nb::class_<Runtime>(module, "Runtime")
      .def("__init__",
           [](Runtime* self, const std::vector<std::string>& plugins, int threads,
              const std::string& openmp_user) {
             new (self) Runtime({.plugin_paths = plugins,
                                 .threads = threads,
                                 .executor = openmp_executor(openmp_user, threads)});
           })
      .def(
          "backend",
          [](const Runtime& self, const std::string& name) {
            return std::make_shared<Device>(self.backend(name));
          },
          WithoutGil())
      .def(
          "backends",
          [](const Runtime& self) {
            std::map<std::string, std::string> reasons;
            for (const BackendStatus& status : self.backends())
              reasons[status.name] = status.reason;
            return reasons;
          },
          WithoutGil())
      .def(
          "plugins",
          [](const Runtime& self) {
            std::map<std::string, std::string> reasons;
            for (const PluginStatus& status : self.plugins()) reasons[status.path] = status.reason;
            return reasons;
          },
          WithoutGil());
}

}  // namespace
}  // namespace kbay::python

NB_MODULE(_core, module) {
  using namespace kbay::python;
  nb::set_leak_warnings(false);  // the package's caches hold plans until the process ends
  nb::register_exception_translator(translate);
  module.attr("version") = kbay::version();
  module.def("empty_cache", release_idle_memory, WithoutGil(),
             "Frees the host memory that is kept for the results and workspaces of later calls.");
  bind_runtime(module);
  bind_arrays(module);
  bind_graphs(module);
  bind_plans(module);
  bind_weights(module);
}
