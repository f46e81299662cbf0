#include "arrays.hpp"

#include <bit>
#include <cstring>
#include <kbay/dlpack.hpp>

namespace kbay::python {
namespace {

constexpr std::intptr_t kLegacyStream = 1;  // how DLPack names CUDA's default stream

/// A tensor from a library that predates DLPack 1.0, in the newer struct.
DLManagedTensorVersioned* versioned(DLManagedTensor* legacy) {
  return new DLManagedTensorVersioned{{DLPACK_MAJOR_VERSION, 0},
                                      legacy,
                                      [](DLManagedTensorVersioned* self) {
                                        auto* const inner =
                                            static_cast<DLManagedTensor*>(self->manager_ctx);
                                        if (inner->deleter != nullptr) inner->deleter(inner);
                                        delete self;
                                      },
                                      0,
                                      legacy->dl_tensor};
}

DLDevice device_of(nb::handle array) {
  static const nb::handle kName = nb::str("__dlpack_device__").release();
  if (!nb::hasattr(array, kName))
    throw nb::type_error(("expected an array that supports DLPack, and got " +
                          std::string(nb::inst_name(array).c_str()))
                             .c_str());
  const auto [type, index] = nb::cast<std::pair<nb::object, int>>(array.attr(kName)());
  return {static_cast<DLDeviceType>(nb::cast<int>(nb::int_(type))), index};
}

/// The producer makes `stream` wait for its own work on the array.
DLManagedTensorVersioned* through_capsule(nb::handle array, std::optional<void*> stream) {
  static const nb::handle kName = nb::str("__dlpack__").release();
  static const nb::handle kVersion = nb::make_tuple(DLPACK_MAJOR_VERSION, 0).release();
  static const nb::handle kKeywords =
      nb::make_tuple(nb::steal(PyUnicode_InternFromString("stream")),
                     nb::steal(PyUnicode_InternFromString("max_version")))
          .release();
  const nb::object number =
      !stream ? nb::none()
              : nb::object(nb::int_(*stream == nullptr ? kLegacyStream
                                                       : std::bit_cast<std::intptr_t>(*stream)));
  PyObject* const arguments[] = {array.ptr(), number.ptr(), kVersion.ptr()};
  nb::object capsule =
      nb::steal(PyObject_VectorcallMethod(kName.ptr(), arguments, 1, kKeywords.ptr()));
  if (!capsule.is_valid()) {
    const nb::python_error error;
    (void)device_of(array);  // throws a clearer error for what is no array at all
    if (!error.matches(PyExc_TypeError)) throw nb::python_error(error);
    capsule = array.attr(kName)("stream"_a = number);
  }
  const bool is_legacy = PyCapsule_IsValid(capsule.ptr(), "dltensor") != 0;
  void* const managed =
      PyCapsule_GetPointer(capsule.ptr(), is_legacy ? "dltensor" : "dltensor_versioned");
  if (managed == nullptr) throw nb::python_error();
  PyCapsule_SetName(capsule.ptr(), is_legacy ? "used_dltensor" : "used_dltensor_versioned");
  return is_legacy ? versioned(static_cast<DLManagedTensor*>(managed))
                   : static_cast<DLManagedTensorVersioned*>(managed);
}

/// Weights that are mapped from a file may lie at any address. Those are copied.
DLManagedTensorVersioned* aligned(DLManagedTensorVersioned* managed) {
  DLTensor& tensor = managed->dl_tensor;
  const std::int64_t element = std::max(tensor.dtype.bits / 8, 1);
  const char* const first = static_cast<const char*>(tensor.data) + tensor.byte_offset;
  if (std::bit_cast<std::intptr_t>(first) % element == 0) return managed;
  std::int64_t before = 0;
  std::int64_t after = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] == 0) return managed;
    const std::int64_t stride = tensor.strides == nullptr ? after : tensor.strides[axis];
    (stride < 0 ? before : after) += (tensor.shape[axis] - 1) * std::abs(stride);
  }
  struct Copy {
    DLManagedTensorVersioned managed;
    std::shared_ptr<DLManagedTensorVersioned> original;  // it owns the shape and the strides
    Tensor memory;
  };
  const std::shared_ptr<DLManagedTensorVersioned> original(managed,
                                                           [](DLManagedTensorVersioned* self) {
                                                             if (self->deleter != nullptr)
                                                               self->deleter(self);
                                                           });
  auto* const copy =
      new Copy{*managed, original, Tensor::empty(DType::u8, {(before + after) * element})};
  std::memcpy(copy->memory.mutable_data(), first - before * element, copy->memory.size());
  copy->managed.manager_ctx = copy;
  copy->managed.deleter = [](DLManagedTensorVersioned* self) {
    delete static_cast<Copy*>(self->manager_ctx);
  };
  copy->managed.flags |=
      DLPACK_FLAG_BITMASK_READ_ONLY;  // a write would not reach the caller's array
  copy->managed.dl_tensor.data = copy->memory.mutable_data();
  copy->managed.dl_tensor.byte_offset = before * element;
  return &copy->managed;
}

template <class Managed>
nb::object as_capsule(Managed* managed) {
  static constexpr const char* kName =
      std::is_same_v<Managed, DLManagedTensor> ? "dltensor" : "dltensor_versioned";
  return nb::steal(PyCapsule_New(managed, kName, [](PyObject* capsule) {
    // A consumer renames the capsule, and then owns the tensor.
    if (PyCapsule_IsValid(capsule, kName) == 0) return;
    auto* const unused = static_cast<Managed*>(PyCapsule_GetPointer(capsule, kName));
    unused->deleter(unused);
  }));
}

Array host_copy(const Array& array, const std::optional<std::string>& dtype) {
  array.wait();
  return {array.tensor.to_host(dtype ? dtype_named(*dtype) : array.tensor.dtype())};
}

using Pair = std::optional<std::pair<int, int>>;

nb::object export_capsule(Array array, std::optional<std::intptr_t> stream, Pair max_version,
                          Pair wanted, std::optional<bool> copies) {
  const DLDevice own = array.device ? array.device->dlpack : DLDevice{kDLCPU, 0};
  const std::pair<int, int> device =
      wanted.value_or(std::pair<int, int>(own.device_type, own.device_id));
  const bool moves = device != std::pair<int, int>(own.device_type, own.device_id);
  const bool is_copied = moves || copies == true;
  if (is_copied && (copies == false || device.first != kDLCPU))
    throw nb::buffer_error("a kbay.Array can be copied only to the host");
  DLManagedTensorVersioned* managed = nullptr;
  {
    const nb::gil_scoped_release unlocked;
    if (is_copied) array = host_copy(array, {});
    const std::intptr_t consumer = stream.value_or(kLegacyStream);
    const bool is_ordered =
        consumer == -1 ||
        array.stream == std::bit_cast<void*>(consumer == kLegacyStream ? 0 : consumer);
    if (!is_ordered) array.wait();
    managed = to_dlpack(array.tensor);
  }
  if (is_copied) managed->flags |= DLPACK_FLAG_BITMASK_IS_COPIED;
  if (max_version && max_version->first >= DLPACK_MAJOR_VERSION) return as_capsule(managed);
  return as_capsule(new DLManagedTensor{
      managed->dl_tensor, managed, [](DLManagedTensor* self) {
        auto* const inner = static_cast<DLManagedTensorVersioned*>(self->manager_ctx);
        inner->deleter(inner);
        delete self;
      }});
}

nb::object as_numpy(const Array& array, nb::handle dtype, std::optional<bool> copies) {
  const bool is_bf16 = array.tensor.dtype() == DType::bf16;
  if (copies == false && (is_bf16 || array.device))
    throw nb::value_error("NumPy needs a copy of this array");
  const nb::object numpy = nb::module_::import_("numpy");
  const Array readable =
      is_bf16 ? host_copy(array, "f32") : (array.device ? host_copy(array, {}) : array);
  const nb::object shared = numpy.attr("from_dlpack")(readable);
  return copies == true ? numpy.attr("array")(shared, dtype) : numpy.attr("asarray")(shared, dtype);
}

}  // namespace

DType dtype_named(const std::string& name) {
  for (int code = static_cast<int>(DType::f64); code <= static_cast<int>(DType::i8); ++code) {
    if (to_string(static_cast<DType>(code)) == name) return static_cast<DType>(code);
  }
  throw Error(ErrorCode::invalid_argument, "'" + name + "' is not a dtype such as 'f32'");
}

nb::tuple as_tuple(const Shape& shape) { return nb::tuple(nb::cast(shape)); }

Device::Device(Backend opened) : backend(std::move(opened)) {
  const Tensor probe = backend.empty(DType::u8, {0});
  is_host = probe.on_host();
  try {
    DLManagedTensorVersioned* const managed = to_dlpack(probe);
    dlpack = managed->dl_tensor.device;
    managed->deleter(managed);
  } catch (const Error&) {
    dlpack = {};  // its arrays go through the host
  }
}

void Device::wait_for(void* stream) const {
  // A context is the public handle of a stream, and this plan has no steps.
  Context(backend.plan(Graph::parse("x: f32[0]; -x")), {.stream = stream}).synchronize();
}

const DLPackExchangeAPI* exchange_api_of(nb::handle array) {
  // The types are kept alive, so that their addresses stay their own.
  static std::map<PyTypeObject*, const DLPackExchangeAPI*> known;
  PyTypeObject* const type = Py_TYPE(array.ptr());
  const auto [entry, is_new] = known.try_emplace(type);
  if (!is_new) return entry->second;
  const nb::object capsule =
      nb::getattr(array.type().inc_ref(), "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* const api = static_cast<const DLPackExchangeAPI*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  return entry->second = api->header.version.major == DLPACK_MAJOR_VERSION ? api : nullptr;
}

Arguments::Arguments(const DevicePointer& device, nb::handle arrays) {
  // The first array on the GPU decides the stream.
  for (const nb::handle array :
       device->dlpack.device_type == kDLCUDA ? nb::borrow(arrays) : nb::tuple()) {
    if (nb::isinstance<Array>(array)) {
      if (!stream) stream = nb::cast<const Array&>(array).stream;
    } else if (device_of(array).device_type == kDLCUDA) {
      stream = nullptr;
      library = exchange_api_of(array);
      if (library != nullptr &&
          library->current_work_stream(kDLCUDA, device->dlpack.device_id, &*stream) != 0)
        throw nb::python_error();
      break;
    }
  }
  tensors.reserve(nb::len(arrays));
  for (const nb::handle array : arrays) {
    Tensor& tensor = tensors.emplace_back(import_one(device, array));
    if (device->is_host || !tensor.on_host()) continue;
    const nb::gil_scoped_release unlocked;
    tensor = device->backend.upload(tensor);
    has_own_memory = true;
  }
}

Tensor Arguments::import_one(const DevicePointer& device, nb::handle array) {
  if (nb::isinstance<Array>(array)) {
    const auto& own = nb::cast<const Array&>(array);
    const bool is_elsewhere = own.device && own.device != device && !own.tensor.spec().constant &&
                              own.device->backend.name() != device->backend.name();
    if (is_elsewhere) return host_copy(own, {}).tensor;
    if (own.stream != stream) own.wait();
    has_own_memory = has_own_memory || own.stream != stream;
    return own.tensor;
  }
  DLManagedTensorVersioned* managed = nullptr;
  const DLPackExchangeAPI* const api = exchange_api_of(array);
  if (api != nullptr && (api == library || !stream)) {
    if (api->managed_tensor_from_py_object_no_sync(array.ptr(), &managed) != 0)
      throw nb::python_error();
  } else {
    const bool is_on_gpu = stream && device_of(array).device_type == kDLCUDA;
    managed = through_capsule(array, is_on_gpu ? stream : std::nullopt);
    has_own_memory = has_own_memory || is_on_gpu;
  }
  const DLDeviceType place = managed->dl_tensor.device.device_type;
  return place == kDLCPU || place == kDLCUDAHost ? from_dlpack(aligned(managed))
                                                 : from_dlpack(managed, device->backend);
}

Tensor allocate_in(const DLPackExchangeAPI& library, const Device& device, const TensorSpec& spec) {
  std::int64_t bytes = size_of(spec.dtype);
  for (const std::int64_t size : spec.shape) bytes *= size;
  DLTensor prototype{nullptr, device.dlpack, 1, {kDLUInt, 8, 1}, &bytes, nullptr, 0};
  DLManagedTensorVersioned* managed = nullptr;
  std::string problem;
  const auto keep = [](void* text, const char*, const char* message) {
    *static_cast<std::string*>(text) = message;
  };
  if (library.managed_tensor_allocator(&prototype, &managed, &problem, keep) != 0)
    throw Error(ErrorCode::out_of_memory, problem);
  const auto memory = std::make_shared<Tensor>(from_dlpack(managed, device.backend));
  return device.backend.wrap(memory->mutable_data(), {spec.dtype, spec.shape, spec.strides}, 0,
                             memory);
}

nb::object export_to(const DLPackExchangeAPI& library, const Tensor& tensor) {
  void* object = nullptr;
  if (library.managed_tensor_to_py_object_no_sync(to_dlpack(tensor), &object) != 0)
    throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(object));
}

void bind_arrays(nb::module_& module) {
  nb::class_<Array>(
      module, "Array",
      "A result. Pass it to `from_dlpack` of any array library, which shares its memory.")
      .def_prop_ro("shape", [](const Array& self) { return as_tuple(self.tensor.shape()); })
      .def_prop_ro(
          "dtype", [](const Array& self) { return to_string(self.tensor.dtype()); },
          "Its name in graph text, such as 'f32'.")
      .def("__dlpack__", export_capsule, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__",
           [](const Array& self) {
             return self.device ? std::pair<int, int>(self.device->dlpack.device_type,
                                                      self.device->dlpack.device_id)
                                : std::pair<int, int>(kDLCPU, 0);
           })
      .def("__array__", as_numpy, "dtype"_a = nb::none(), "copy"_a = nb::none(),
           "Downloads the array if it is on a device. bf16 becomes f32.")
      .def("to_host", host_copy, "dtype"_a = nb::none(), WithoutGil(),
           "A contiguous copy on the host, converted to `dtype` if that is given.")
      .def("__repr__", [](const Array& self) {
        return "<kbay.Array " + to_string(self.tensor.spec()) + " on " +
               (self.device ? self.device->backend.name() : "the host") + ">";
      });
  module.def("cuda_index_of", [](nb::handle arrays) {
    for (const nb::handle array : arrays) {
      if (std::string_view(Py_TYPE(array.ptr())->tp_name) == "numpy.ndarray")
        continue;  // asking is slow
      const DLPackExchangeAPI* const api = exchange_api_of(array);
      DLTensor view{};
      if (api == nullptr || api->dltensor_from_py_object_no_sync == nullptr) {
        view.device = device_of(array);
      } else if (api->dltensor_from_py_object_no_sync(array.ptr(), &view) != 0) {
        throw nb::python_error();
      }
      if (view.device.device_type == kDLCUDA) return view.device.device_id;
    }
    return -1;
  });
  module.def("constant", [](const DevicePointer& device, nb::handle array) {
    const Arguments imported(device, nb::make_tuple(array));
    if (imported.stream) device->wait_for(*imported.stream);
    return Array{imported.tensors[0].as_constant(), device->is_host ? nullptr : device};
  });
  module.def(
      "load",
      [](const std::string& path) {
        std::map<std::string, Array> arrays;
        for (const auto& [name, tensor] : map_tensors(path)) arrays[name] = {tensor};
        return arrays;
      },
      WithoutGil());
}

}  // namespace kbay::python
