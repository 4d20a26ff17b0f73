// The buffer protocol and `__dlpack__` take longer than a small kernel runs, so NumPy arrays are read directly and
// PyTorch tensors through DLPack's C exchange API.
#include "arrays.h"

#include <dlpack/dlpack.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <unordered_map>

#include <fmt/format.h>
#include "gil.h"
#include "kiln/error.h"
#include "torch_tensors.h"

namespace kiln::python {
namespace {

// The leading fields of NumPy's `PyArray_Descr` and `PyArrayObject`, which its ABI fixes.
struct NumpyDType {
  PyObject head;
  PyObject* scalar_type;
  char kind, code, byte_order;
};

struct NumpyArray {
  PyObject head;
  void* data;
  int rank;
  Py_ssize_t *shape, *strides;
  PyObject* base;
  NumpyDType* dtype;
  int flags;
};
constexpr int numpy_writable_flag = 0x400;

struct Protocol {
  enum class Kind : std::uint8_t { None, Numpy, KilnArray, Exchange, Generic } kind = Kind::None;
  const DLPackExchangeAPI* api = nullptr;
  bool is_masked = false;
  bool is_immutable = false;  ///< Read-only even if it is exported as writable.
  bool is_torch_tensor = false;
};

bool derives_from(nb::handle type, const char* module_name, const char* class_name) {
  const nb::object module = nb::steal(PyImport_GetModule(nb::str(module_name).ptr()));
  return module.is_valid() && nb::hasattr(module, class_name) &&
         PyObject_IsSubclass(type.ptr(), module.attr(class_name).ptr()) == 1;
}

Protocol find_export_protocol(nb::handle object) {
  const nb::handle type = object.type();
  if (derives_from(type, "numpy", "ndarray")) return {Protocol::Kind::Numpy};
  if (nb::isinstance<ArrayObject>(object)) return {Protocol::Kind::KilnArray};
  if (derives_from(type, "numpy", "generic")) return {};
  for (const char* class_name : {"c_void_p", "_Pointer", "Structure", "Union"}) {
    if (derives_from(type, "ctypes", class_name)) return {};
  }
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") != 0) {
    const auto* header =
        static_cast<const DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
    const auto* api = reinterpret_cast<const DLPackExchangeAPI*>(header);
    if (api != nullptr && api->dltensor_from_py_object_no_sync != nullptr) return {Protocol::Kind::Exchange, api};
  }
  const bool is_exporter = PyObject_CheckBuffer(object.ptr()) != 0 || nb::hasattr(type, "__dlpack__");
  return {is_exporter ? Protocol::Kind::Generic : Protocol::Kind::None};
}

Protocol find_protocol(nb::handle object) {
  Protocol protocol = find_export_protocol(object);
  if (protocol.kind == Protocol::Kind::None) return protocol;
  const nb::handle type = object.type();
  protocol.is_masked = derives_from(type, "numpy.ma", "MaskedArray");
  protocol.is_immutable = derives_from(type, "jax", "Array") || derives_from(type, "tensorflow", "Tensor");
  protocol.is_torch_tensor = derives_from(type, "torch", "Tensor");
  return protocol;
}

/// Returns a cached protocol, or one in `storage` once the cache is full.
const Protocol& get_protocol(nb::handle object, std::unique_ptr<Protocol>& storage) {
  constexpr std::size_t max_cached_types = 256;
  // Leaked, because its Python objects cannot be released after the interpreter has shut down.
  static auto& cache = *new std::unordered_map<PyObject*, Protocol>();
  static const std::pair<PyObject* const, Protocol>* last_entry = nullptr;
  PyObject* type = object.type().ptr();
  if (last_entry != nullptr && last_entry->first == type) return last_entry->second;
  auto entry = cache.find(type);
  if (entry == cache.end()) {
    storage = std::make_unique<Protocol>(find_protocol(object));
    if (cache.size() >= max_cached_types) return *storage;
    // The strong reference prevents another type from reusing this address.
    entry = cache.emplace(object.type().inc_ref().ptr(), *storage).first;
  }
  last_entry = &*entry;
  return last_entry->second;
}

/// Converts a type code of NumPy or of the `struct` module.
std::optional<DType> parse_type_code(char code) {
  static_assert(sizeof(long) == 8);
  constexpr std::string_view codes = "?bhilBHILe-fd";
  if (code == 'q' || code == 'n') return DType::Int64;
  if (code == 'Q' || code == 'N') return DType::UInt64;
  const std::size_t index = codes.find(code);
  return index == std::string_view::npos || code == '-' ? std::nullopt : std::optional(static_cast<DType>(index));
}

std::optional<DType> convert_dlpack_dtype(nb::dlpack::dtype dtype) {
  using Code = nb::dlpack::dtype_code;
  const auto code = static_cast<Code>(dtype.code);
  if (dtype.lanes != 1 || dtype.bits < 8 || dtype.bits > 64) return std::nullopt;
  if (code == Code::Int || code == Code::UInt) return get_integer_dtype(dtype.bits / 8, code == Code::Int);
  if (code == Code::Bool) return DType::Bool;
  if (code == Code::Bfloat) return DType::BFloat16;
  return code == Code::Float ? parse_type_code(" ef d"[dtype.bits / 16]) : std::nullopt;
}

class ArrayImporter {
 public:
  ArrayImporter(nb::handle object, std::string_view parameter, ArrayView& view)
      : object_(object), parameter_(parameter), view_(view) {}

  void import_numpy() {
    const auto& array = *reinterpret_cast<const NumpyArray*>(object_.ptr());
    const NumpyDType& type = *array.dtype;
    std::optional<DType> dtype = parse_type_code(type.code);
    if (!dtype || type.kind == 'V') dtype = parse_dtype(nb::str(nb::handle(type.scalar_type).attr("__name__")).c_str());
    initialize_view(array.data, type.byte_order == '>' ? std::nullopt : dtype, array.shape, array.rank);
    std::copy_n(array.strides, array.rank, view_.strides.begin());
    view_.read_only = (array.flags & numpy_writable_flag) == 0;
  }

  void import_exchange_api(const DLPackExchangeAPI& api) {
    DLTensor tensor;
    if (api.dltensor_from_py_object_no_sync(object_.ptr(), &tensor) != 0) throw_export_error();
    import_dltensor(
        static_cast<char*>(tensor.data) + tensor.byte_offset, {tensor.device.device_type, tensor.device.device_id},
        {tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes}, tensor.ndim, tensor.shape, tensor.strides);
    if (view_.gpu_index && api.current_work_stream(tensor.device.device_type, *view_.gpu_index, &view_.stream) != 0)
      throw_export_error();
    view_.stream = to_stream(std::bit_cast<std::uintptr_t>(view_.stream));
  }

  void check_not_masked() const {
    if (nb::bool_(nb::module_::import_("numpy").attr("count_nonzero")(object_.attr("mask"))))
      throw_error("bad-array", "has masked elements, which kernels do not support; pass `array.filled(value)`");
  }

  void check_torch_state(Access access) const {
    const TorchState state = get_torch_state(object_);
    if (access == Access::Elements && state.needs_gradient) {
      throw_error("requires-grad",
                  "requires a gradient, which Kiln does not compute; pass `tensor.detach()`, call under "
                  "`torch.no_grad()`, or register a `torch.library.custom_op` with a backward kernel");
    }
    if (state.is_negated) throw_error("bad-array", "has a lazy negation; pass `tensor.resolve_neg()`");
  }

  /// Tries the buffer protocol before DLPack, because it always reports whether the array is writable.
  void import_generic(Exports& exports) {
    auto buffer = std::shared_ptr<Py_buffer>(new Py_buffer(), [](Py_buffer* exported) {
      PyBuffer_Release(exported);
      delete exported;
    });
    if (PyObject_GetBuffer(object_.ptr(), buffer.get(), PyBUF_RECORDS_RO) == 0) {
      import_buffer(*buffer);
      exports.push_back(std::move(buffer));
      return;
    }
    if (!nb::hasattr(object_, "__dlpack__")) throw_export_error();
    PyErr_Clear();
    const nb::object device =
        nb::hasattr(object_, "__dlpack_device__") ? object_.attr("__dlpack_device__")() : nb::none();
    if (!device.is_none() && is_gpu_device(nb::cast<int>(device[0]))) return import_gpu_array(device[1], exports);
    if (!try_import_dlpack(object_, exports)) {
      object_.attr("__dlpack__")();
      throw_error("bad-array", "could not be imported through DLPack");
    }
  }

 private:
  static bool is_gpu_device(int device_type) {
    return device_type == nb::device::cuda::value || device_type == nb::device::cuda_managed::value;
  }

  /// The exporter makes the stream that is passed to `__dlpack__` wait for its pending work.
  void import_gpu_array(nb::handle gpu, Exports& exports) {
    const nb::module_ helpers = nb::module_::import_("kiln._arrays");
    const auto stream = nb::cast<std::uintptr_t>(helpers.attr("get_current_stream")(object_, gpu));
    const nb::object capsule = helpers.attr("export_capsule")(object_, stream);
    if (!try_import_dlpack(capsule, exports)) throw_error("bad-array", "could not be imported through DLPack");
    view_.stream = to_stream(stream);
  }

  [[noreturn]] void throw_error(std::string_view kind, std::string_view reason) const {
    throw LaunchError(std::string(kind), fmt::format("the array for `{}` {}", parameter_, reason));
  }

  [[noreturn]] void throw_export_error() const {
    const std::string cause = nb::str(nb::python_error().value()).c_str();
    throw_error("bad-array", "cannot be imported without a copy: " + cause.substr(0, cause.find('\n')));
  }

  void initialize_view(void* data, std::optional<DType> dtype, const std::int64_t* shape, int rank) {
    if (!dtype) {
      throw_error(
          "wrong-dtype",
          fmt::format("has dtype {}; kernels support bool, integers and floats of up to 64 bits, in native byte order",
                      nb::str(nb::getattr(object_, "dtype", nb::str("unknown"))).c_str()));
    }
    view_ = ArrayView(data, *dtype, std::span(shape, rank));
    if (data == nullptr && view_.size() > 0) throw_error("bad-array", "has a null data pointer");
  }

  void import_buffer(const Py_buffer& buffer) {
    std::string_view format = buffer.format != nullptr ? buffer.format : "B";
    if (format.find_first_of("@=<") == 0) format.remove_prefix(1);
    std::optional<DType> dtype = format.size() == 1 ? parse_type_code(format[0]) : std::nullopt;
    // With an explicit byte order, "l" has four bytes.
    if (dtype && is_integer(*dtype)) dtype = get_integer_dtype(static_cast<int>(buffer.itemsize), is_signed(*dtype));
    initialize_view(buffer.buf, dtype, buffer.shape, buffer.ndim);
    if (buffer.strides != nullptr) std::copy_n(buffer.strides, buffer.ndim, view_.strides.begin());
    view_.read_only = buffer.readonly != 0;
  }

  void import_dltensor(void* data, nb::dlpack::device device, nb::dlpack::dtype dtype, int rank,
                       const std::int64_t* shape, const std::int64_t* strides) {
    const int device_type = device.device_type;
    if (device_type != nb::device::cpu::value && device_type != nb::device::cuda_host::value &&
        !is_gpu_device(device_type))
      throw_error("wrong-device", "is neither in host memory nor on an NVIDIA GPU; copy it to one first");
    initialize_view(data, convert_dlpack_dtype(dtype), shape, rank);
    view_.is_foreign = is_gpu_device(device_type);
    if (view_.is_foreign) view_.gpu_index = device.device_id;
    for (int axis = 0; strides != nullptr && axis < rank; ++axis)
      view_.strides[axis] = strides[axis] * get_dtype_size(view_.dtype);
  }

  template <class Imported>
  bool try_import_as(nb::handle source, Exports& exports) {
    const auto array = std::make_shared<Imported>();
    if (!nb::try_cast(source, *array, false)) return false;
    import_dltensor(const_cast<void*>(array->data()), {array->device_type(), array->device_id()}, array->dtype(),
                    static_cast<int>(array->ndim()), array->shape_ptr(), array->stride_ptr());
    view_.read_only = Imported::ReadOnly;
    exports.push_back(array);
    return true;
  }

  bool try_import_dlpack(nb::handle source, Exports& exports) {
    return try_import_as<nb::ndarray<>>(source, exports) || try_import_as<nb::ndarray<nb::ro>>(source, exports);
  }

  nb::handle object_;
  std::string_view parameter_;
  ArrayView& view_;
};

}  // namespace

bool view_array(nb::handle object, std::string_view parameter, ArrayView& view, Exports& exports, Access access) {
  std::unique_ptr<Protocol> storage;
  const Protocol& protocol = get_protocol(object, storage);
  ArrayImporter importer(object, parameter, view);
  if (access == Access::Elements && protocol.is_masked) importer.check_not_masked();
  if (protocol.is_torch_tensor) importer.check_torch_state(access);
  switch (protocol.kind) {
    case Protocol::Kind::Numpy: importer.import_numpy(); break;
    case Protocol::Kind::KilnArray: {
      const auto& [array, source] = nb::cast<const ArrayObject&>(object);
      if (source.is_valid()) view_array(source, parameter, view, exports, access);
      void* stream = source.is_valid() ? view.stream : array.view().stream;
      view = array.view();
      view.stream = stream;
      break;
    }
    case Protocol::Kind::Exchange: importer.import_exchange_api(*protocol.api); break;
    case Protocol::Kind::Generic: importer.import_generic(exports); break;
    case Protocol::Kind::None: return false;
  }
  view.read_only |= protocol.is_immutable;
  return true;
}

ArrayView require_array(nb::handle object, std::string_view parameter, Exports& exports) {
  ArrayView view;
  if (!view_array(object, parameter, view, exports)) {
    throw LaunchError("wrong-argument-type",
                      fmt::format("`{}` must be an array, but it is {}", parameter, nb::repr(object.type()).c_str()));
  }
  return view;
}

ArrayObject import_array(nb::handle object) {
  if (nb::isinstance<ArrayObject>(object)) return nb::cast<ArrayObject>(object);
  const auto exports = std::shared_ptr<Exports>(new Exports{std::make_shared<nb::object>(nb::borrow(object))},
                                                [](Exports* owned_exports) {
                                                  const GilAcquire gil;
                                                  delete owned_exports;
                                                });
  const ArrayView view = require_array(object, "array", *exports);
  std::unique_ptr<Protocol> storage;
  const Protocol& protocol = get_protocol(object, storage);
  const bool has_mutable_state = view.gpu_index || protocol.is_torch_tensor || protocol.is_masked;
  return {{view, exports}, has_mutable_state ? nb::borrow(object) : nb::object()};
}

bool is_torch_tensor(nb::handle object) {
  std::unique_ptr<Protocol> storage;
  return get_protocol(object, storage).is_torch_tensor;
}

void mark_written(nb::handle object) {
  std::unique_ptr<Protocol> storage;
  const Protocol& protocol = get_protocol(object, storage);
  if (protocol.is_torch_tensor) return increment_torch_version(object);
  if (protocol.kind != Protocol::Kind::KilnArray) return;
  if (const nb::handle source = nb::inst_ptr<ArrayObject>(object)->source) mark_written(source);
}

}  // namespace kiln::python
