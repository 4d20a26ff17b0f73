// Bindings for `kiln.ops`. python/kiln/ops.pyi has their signatures and docstrings.
#include "ops.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <tuple>

#include <fmt/format.h>
#include "call.h"
#include "docstrings.h"
#include "kiln/error.h"
#include "kiln/ops.h"

namespace kiln::python {
namespace {

using namespace nb::literals;
using nb::handle;

/// Imports the array arguments of one operator call, and keeps them alive until it returns.
class OperatorArrays {
 public:
  ArrayView view(handle object, std::string_view name) { return require_array(object, name, exports_); }

  ops::OptionalArray view_optional(handle object, std::string_view name) {
    return object.is_none() ? std::nullopt : ops::OptionalArray(view(object, name));
  }

  /// Runs `operation`. Returns `out`, or if that is None, a new array of the same library as `like`.
  template <class Operation, class... Values>
  nb::object run(handle like, handle out, Operation operation, const Values&... values) {
    ops::CallOptions call{view_optional(out, "out")};
    if (is_torch_tensor(like)) call.allocate = [&](const ArrayView& layout) { return allocate_tensor(like, layout); };
    const auto compute = [&] {
      return call_without_gil([&](Host* host) {
        call.host = host;
        return operation(values..., call);
      });
    };
    if (call.out) {
      write_and_mark(compute, [&] { mark_written(out); });
      return nb::borrow(out);
    }
    const Array result = compute();
    if (call.allocate) return tensors_.front();
    static const handle convert = nb::object(nb::module_::import_("kiln._arrays").attr("convert_result")).release();
    return convert(ArrayObject{result}, like);
  }

 private:
  /// PyTorch's allocator orders reuse on its own streams, so freeing does not synchronise or end a graph capture.
  Array allocate_tensor(handle like, const ArrayView& layout) {
    const GilAcquire gil;
    nb::list shape;
    nb::list strides;
    for (int axis = 0; axis < layout.rank; ++axis) {
      shape.append(layout.shape[axis]);
      strides.append(layout.strides[axis] / get_dtype_size(layout.dtype));
    }
    tensors_.push_back(nb::module_::import_("kiln._torch")
                           .attr("allocate_tensor")(like, shape, strides, get_dtype_name(layout.dtype)));
    return {view(tensors_.back(), "out"), nullptr};
  }

  Exports exports_;
  std::vector<nb::object> tensors_;
};

using IntOrPair = std::variant<std::int64_t, ops::HeightWidth>;

ops::HeightWidth to_pair(const IntOrPair& value) {
  const auto* number = std::get_if<std::int64_t>(&value);
  return number != nullptr ? ops::HeightWidth{*number, *number} : std::get<ops::HeightWidth>(value);
}

}  // namespace

void bind_ops(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("ops");
  const auto define_operator = [&](const char* name, auto function, const auto&... parameters) {
    module.def(name, function, parameters..., nb::kw_only(), "out"_a = nb::none());
  };
  for (const auto& [name, operation, docstring] :
       {std::tuple("softmax", &ops::softmax, docstrings::ops_softmax),
        std::tuple("log_softmax", &ops::log_softmax, docstrings::ops_log_softmax),
        std::tuple("cumsum", &ops::cumsum, docstrings::ops_cumsum)}) {
    define_operator(
        name,
        [function = operation](handle x, int axis, handle out) {
          OperatorArrays arrays;
          return arrays.run(x, out, function, arrays.view(x, "x"), axis);
        },
        "x"_a, "axis"_a = -1, docstring);
  }
  define_operator(
      "logsumexp",
      [](handle x, int axis, bool keepdims, handle out) {
        OperatorArrays arrays;
        return arrays.run(x, out, ops::logsumexp, arrays.view(x, "x"), axis, keepdims);
      },
      "x"_a, "axis"_a = -1, "keepdims"_a = false, docstrings::ops_logsumexp);
  define_operator(
      "sum",
      [](handle x, std::optional<int> axis, bool keepdims, handle out) {
        OperatorArrays arrays;
        return arrays.run(x, out, ops::sum, arrays.view(x, "x"), axis, keepdims);
      },
      "x"_a, "axis"_a = nb::none(), "keepdims"_a = false, docstrings::ops_sum);
  define_operator(
      "layer_norm",
      [](handle x, handle weight, handle bias, double eps, handle out) {
        OperatorArrays arrays;
        return arrays.run(x, out, ops::layer_norm, arrays.view(x, "x"), arrays.view_optional(weight, "weight"),
                          arrays.view_optional(bias, "bias"), eps);
      },
      "x"_a, "weight"_a = nb::none(), "bias"_a = nb::none(), "eps"_a = 1e-5, docstrings::ops_layer_norm);
  define_operator(
      "rms_norm",
      [](handle x, handle weight, double eps, handle out) {
        OperatorArrays arrays;
        return arrays.run(x, out, ops::rms_norm, arrays.view(x, "x"), arrays.view_optional(weight, "weight"), eps);
      },
      "x"_a, "weight"_a = nb::none(), "eps"_a = 1e-5, docstrings::ops_rms_norm);
  define_operator(
      "gelu",
      [](handle x, std::string_view approximate, handle out) {
        if (approximate != "none" && approximate != "tanh")
          throw LaunchError("wrong-arguments",
                            fmt::format(R"(`approximate` must be "none" or "tanh", but got "{}")", approximate));
        OperatorArrays arrays;
        return arrays.run(x, out, ops::gelu, arrays.view(x, "x"), approximate == "tanh");
      },
      "x"_a, "approximate"_a = "none", docstrings::ops_gelu);
  define_operator(
      "transpose",
      [](handle x, const std::optional<std::vector<int>>& axes, handle out) {
        OperatorArrays arrays;
        return arrays.run(x, out, ops::transpose, arrays.view(x, "x"), axes);
      },
      "x"_a, "axes"_a = nb::none(), docstrings::ops_transpose);
  define_operator(
      "embedding",
      [](handle ids, handle table, handle out) {
        OperatorArrays arrays;
        return arrays.run(table, out, ops::embedding, arrays.view(ids, "ids"), arrays.view(table, "table"));
      },
      "ids"_a, "table"_a, docstrings::ops_embedding);
  define_operator(
      "matmul",
      [](handle a, handle b, handle out) {
        OperatorArrays arrays;
        return arrays.run(a, out, ops::matmul, arrays.view(a, "a"), arrays.view(b, "b"));
      },
      "a"_a, "b"_a, docstrings::ops_matmul);
  define_operator(
      "attention",
      [](handle q, handle k, handle v, bool causal, handle out) {
        OperatorArrays arrays;
        return arrays.run(q, out, ops::attention, arrays.view(q, "q"), arrays.view(k, "k"), arrays.view(v, "v"),
                          causal);
      },
      "q"_a, "k"_a, "v"_a, "causal"_a = false, docstrings::ops_attention);
  define_operator(
      "conv2d",
      [](handle x, handle weight, handle bias, const IntOrPair& stride, const IntOrPair& padding, handle out) {
        OperatorArrays arrays;
        return arrays.run(x, out, ops::conv2d, arrays.view(x, "x"), arrays.view(weight, "weight"),
                          arrays.view_optional(bias, "bias"), to_pair(stride), to_pair(padding));
      },
      "x"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0, docstrings::ops_conv2d);
}

}  // namespace kiln::python
