#include "devices.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include <fmt/format.h>
#include "call.h"
#include "constants.h"
#include "docstrings.h"
#include "kiln/cuda_source.h"
#include "kiln/error.h"
#include "kiln/memory.h"

namespace kiln::python {
namespace {

using namespace nb::literals;

template <class Waitable>
void synchronize(const Waitable& self) {
  call_without_gil([&](Host* host) { self.synchronize(host); });
}

DType require_dtype(const std::string& name) {
  const auto dtype = parse_dtype(name);
  if (!dtype)
    throw LaunchError(
        "wrong-dtype",
        fmt::format("there is no dtype `{}`; arrays support bool, integers and floats of up to 64 bits", name));
  return *dtype;
}

/// Returns the array of `self`, with the current stream of the library that owns its memory.
Array get_current_array(nb::pointer_and_handle<ArrayObject> self, Access access) {
  ArrayView view;
  Exports exports;
  view_array(self.h, "array", view, exports, access);
  return self.p->array.with_view(view);
}

/// Calls `write(array, host)` without the GIL.
template <class Write>
void write_array(nb::pointer_and_handle<ArrayObject> self, const Write& write) {
  const Array array = get_current_array(self, Access::Elements);
  write_and_mark([&] { call_without_gil([&](Host* host) { write(array, host); }); }, [&] { mark_written(self.h); });
}

Array make_strided_view(const Array& base, const std::vector<std::int64_t>& shape, const std::string& dtype,
                        const std::vector<std::int64_t>& strides, std::int64_t offset) {
  ArrayView view(static_cast<char*>(base.view().data) + offset, require_dtype(dtype), shape);
  std::ranges::copy_n(strides.begin(), std::min<std::ptrdiff_t>(std::ssize(strides), max_rank), view.strides.begin());
  std::tie(view.gpu_index, view.stream, view.read_only, view.is_foreign) =
      std::tie(base.view().gpu_index, base.view().stream, base.view().read_only, base.view().is_foreign);
  const AddressRange base_footprint(base.view());
  const AddressRange view_footprint(view);
  if (strides.size() != shape.size() ||
      (view.size() > 0 && (view_footprint.begin < base_footprint.begin || view_footprint.end > base_footprint.end)))
    throw LaunchError(
        "wrong-shape",
        fmt::format(
            "`shape` and `strides` must have equal lengths, and the view at `offset` {} must lie inside its array",
            offset));
  return base.with_view(view);
}

template <class... Access>
nb::object export_ndarray(nb::handle owner, const ArrayView& view) {
  using Code = nb::dlpack::dtype_code;
  const Code code = view.dtype == DType::Bool       ? Code::Bool
                    : view.dtype == DType::BFloat16 ? Code::Bfloat
                    : is_float(view.dtype)          ? Code::Float
                    : is_signed(view.dtype)         ? Code::Int
                                                    : Code::UInt;
  std::array<std::size_t, max_rank> shape{};
  std::array<std::int64_t, max_rank> strides{};
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.strides[axis] % get_dtype_size(view.dtype) != 0)
      throw nb::buffer_error("DLPack requires strides that are multiples of the element size");
    std::tie(shape[axis], strides[axis]) = std::pair(view.shape[axis], view.strides[axis] / get_dtype_size(view.dtype));
  }
  const nb::dlpack::dtype dtype{static_cast<std::uint8_t>(code),
                                static_cast<std::uint8_t>(8 * get_dtype_size(view.dtype)), 1};
  return nb::ndarray<nb::array_api, Access...>(view.data, view.rank, shape.data(), owner, strides.data(), dtype,
                                               view.gpu_index ? nb::device::cuda::value : nb::device::cpu::value,
                                               view.gpu_index.value_or(0))
      .cast();
}

void bind_array(nb::module_& module) {
  using Self = nb::pointer_and_handle<ArrayObject>;
  const auto to_axis_tuple = [](const ArrayObject& self, const auto& values) {
    return nb::tuple(nb::cast(std::vector(values.begin(), values.begin() + self.array.view().rank)));
  };
  nb::class_<ArrayObject>(module, "Array", docstrings::Array)
      .def("__init__",
           [](ArrayObject* self, const std::vector<std::int64_t>& shape, const std::string& dtype, const Device& device,
              bool column_major) {
             new (self) ArrayObject{
                 Array(shape, require_dtype(dtype), device, column_major ? Order::ColumnMajor : Order::RowMajor)};
           })
      .def("__init__",
           [](ArrayObject* self, const ArrayObject& base, const std::vector<std::int64_t>& shape,
              const std::string& dtype, const std::vector<std::int64_t>& strides, std::int64_t offset) {
             new (self) ArrayObject{make_strided_view(base.array, shape, dtype, strides, offset), base.source};
           })
      .def("__init__", [](ArrayObject* self, nb::handle object) { new (self) ArrayObject(import_array(object)); })
      .def_prop_ro(
          "shape", [to_axis_tuple](const ArrayObject& self) { return to_axis_tuple(self, self.array.view().shape); },
          docstrings::Array_shape)
      .def_prop_ro(
          "strides",
          [to_axis_tuple](const ArrayObject& self) { return to_axis_tuple(self, self.array.view().strides); },
          docstrings::Array_strides)
      .def_prop_ro(
          "itemsize", [](const ArrayObject& self) { return get_dtype_size(self.array.view().dtype); },
          docstrings::Array_itemsize)
      .def_prop_ro(
          "device", [](const ArrayObject& self) { return Device::from_array(self.array.view()); },
          docstrings::Array_device)
      .def_prop_ro("_dtype", [](const ArrayObject& self) { return get_dtype_name(self.array.view().dtype); })
      .def_prop_ro("_gpu", [](const ArrayObject& self) { return self.array.view().gpu_index; })
      .def_prop_ro("_data",
                   [](const ArrayObject& self) {
                     const ArrayView& view = self.array.view();
                     return nb::make_tuple(std::bit_cast<std::uintptr_t>(view.data), view.read_only);
                   })
      .def(
          "fill",
          [](Self self, nb::handle value) {
            const Constant constant = to_constant(value);
            if (constant.as<Number>() == nullptr)
              throw LaunchError("wrong-argument-type",
                                fmt::format("the fill value must be a number, but got {}", nb::repr(value).c_str()));
            write_array(self, [&](const Array& array, Host* host) { array.fill(*constant.as<Number>(), host); });
          },
          "value"_a, docstrings::Array_fill)
      .def(
          "copy_from",
          [](Self self, nb::handle source) {
            Exports exports;
            const ArrayView view = require_array(source, "source", exports);
            write_array(self, [&](const Array& array, Host* host) { array.copy_from(view, host); });
          },
          "source"_a, docstrings::Array_copy_from)
      .def("_detach", [](Self self) { return ArrayObject{get_current_array(self, Access::Elements)}; })
      .def("_share_with",
           [](Self self, std::uintptr_t stream) {
             get_current_array(self, Access::MetadataOnly).share_with_stream(to_stream(stream));
           })
      .def("_export", [](Self self) {
        const ArrayView& view = self.p->array.view();
        return view.read_only ? export_ndarray<nb::ro>(self.h, view) : export_ndarray<>(self.h, view);
      });
}

}  // namespace

void bind_devices(nb::module_& module) {
  nb::class_<Event>(module, "Event", docstrings::Event)
      .def("synchronize", synchronize<Event>, docstrings::Event_synchronize)
      .def(
          "seconds_since",
          [](const Event& self, const Event& earlier) {
            return call_without_gil([&](Host* host) { return self.seconds_since(earlier, host); });
          },
          "earlier"_a, docstrings::Event_seconds_since);
  nb::class_<Stream>(module, "Stream", docstrings::Stream)
      .def_prop_ro("device", &Stream::device, docstrings::Stream_device)
      .def_prop_ro(
          "handle", [](const Stream& self) { return std::bit_cast<std::uintptr_t>(self.handle()); },
          docstrings::Stream_handle)
      .def("__cuda_stream__",
           [](const Stream& self) { return nb::make_tuple(0, std::bit_cast<std::uintptr_t>(self.handle())); })
      .def("synchronize", synchronize<Stream>, docstrings::Stream_synchronize)
      .def("record", &Stream::record, docstrings::Stream_record)
      .def("wait", &Stream::wait, "event"_a, docstrings::Stream_wait)
      .def("__enter__", [](const Stream& self) { return self.enter(), self; })
      .def("__exit__", [](const Stream& self, const nb::args& /*exception*/) { self.exit(); });
  nb::class_<Device>(module, "Device", docstrings::Device)
      .def(nb::init<std::string_view, std::optional<bool>, const std::optional<std::filesystem::path>&,
                    std::optional<int>>(),
           "name"_a, "check"_a = nb::none(), "machine"_a = nb::none(), "max_reports"_a = nb::none(),
           docstrings::Device_init)
      .def_static("current", &Device::current, docstrings::Device_current)
      .def_static("_get_selected", &Device::get_selected)
      .def_prop_ro("name", &Device::name, docstrings::Device_name)
      .def_prop_ro("check", &Device::is_checking, docstrings::Device_check)
      .def("stats", &Device::stats, docstrings::Device_stats)
      .def("clear_stats", &Device::clear_stats, docstrings::Device_clear_stats)
      .def("save_trace", &Device::save_trace, "path"_a, docstrings::Device_save_trace)
      .def("__getstate__",
           [](const Device& self) {
             const auto [name, check, machine] = DeviceSettings::from_device(self);
             return std::tuple(name, *check, machine);
           })
      .def("__setstate__",
           [](Device* self, const std::tuple<std::string, bool, std::string>& state) {
             const auto& [name, check, machine] = state;
             new (self) Device(DeviceSettings{name, check, machine}.make_device());
           })
      .def("create_stream", &Device::create_stream, docstrings::Device_create_stream)
      .def("synchronize", synchronize<Device>, docstrings::Device_synchronize)
      .def("__enter__", [](const Device& self) { return self.enter(), self; })
      .def("__exit__", [](const Device& /*self*/, const nb::args& /*exception*/) { Device::exit(); })
      .def("__repr__", [](const Device& self) {
        return fmt::format(
            "kiln.Device(\"{}\"{})", self.name(),
            self.is_checking() && (self.name() == "cpu" || self.name().starts_with("cuda:")) ? ", check=True" : "");
      });
  bind_array(module);
  module.def("set_package_directories", [](const std::vector<std::filesystem::path>& directories) {
    set_package_directories({directories.begin(), directories.end()});
  });
}

}  // namespace kiln::python
