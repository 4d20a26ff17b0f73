#include "targets/cuda/specialization_key.h"

#include <bit>
#include <ranges>

#include "ir/build.h"
#include "passes/flatten_buffers.h"
#include "runtime/gpu/architecture.h"
#include "runtime/launch_limits.h"
#include "schedule/loops.h"

namespace kiln::cuda {
namespace {

using namespace ir;

constexpr int max_bucketed_bits = 20;
/// The sum or difference of two sizes of this many bits fits in an int32.
constexpr std::uint8_t int32_safe_bits = 29;
constexpr int min_threads = 128;

/// Returns log2 of the bucket for `size`: any power of two along a contiguous axis, and a power of four along others.
std::uint8_t compute_log2_bound(std::int64_t size, bool affects_code, bool is_contiguous) {
  const int bits =
      std::max(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(std::max<std::int64_t>(size, 1) - 1))), 2);
  if (bits > max_bucketed_bits || !affects_code) return bits <= int32_safe_bits ? int32_safe_bits : 0;
  return bits + (is_contiguous ? 0 : bits % 2);
}

bool is_vector_aligned(const ArrayView& view, int contiguous_axis) {
  auto address_bits =
      std::bit_cast<std::int64_t>(view.data) | (view.shape[contiguous_axis] * get_dtype_size(view.dtype));
  for (int axis = 0; axis < view.rank; ++axis)
    address_bits |= axis != contiguous_axis && view.shape[axis] > 1 ? view.strides[axis] : 0;
  return address_bits % gpu::vector_bytes == 0;
}

}  // namespace

SpecializationKeyBuilder::SpecializationKeyBuilder(const Function& function, const runtime::Variant& variant)
    : function_(function), variant_(variant) {
  Effects size_effects;
  std::vector<const Let*> definitions;
  walk_exprs(function.body, [&](const Expr& expr) {
    for (const Expr& extent : expr.shape()) size_effects.add_effects(extent);
  });
  walk_preorder(function.body, [&](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    if (const auto* let = stmt.as<Let>()) definitions.push_back(let);
    if (loop != nullptr && !schedule::has_tiles(loop->body)) size_effects.add_effects(loop->end - loop->begin);
    if (const auto* array = stmt.as<Allocate>()) size_effects.add_effects(compute_element_count(array->shape));
    if (const auto* copy = stmt.as<CopyOut>(); copy != nullptr && copy->offsets.empty()) {
      for (const StridedSlice::Axis& axis : copy->destination.strided_slice.axes) size_effects.add_effects(axis.extent);
    }
  });
  for (const Let* let : definitions | std::views::reverse) {
    if (size_effects.reads.contains(let->var.get())) size_effects.add_effects(let->value);
  }
  size_variables_ = std::move(size_effects.reads);
}

SpecializationKey SpecializationKeyBuilder::make_key(const Grid& grid, Arguments arguments) const {
  if (function_.uses_threads)
    return {{},
            std::max(static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(
                         runtime::compute_volume(grid.threads.value_or(Extents{1024, 1, 1}))))),
                     min_threads)};
  SpecializationKey key{std::vector<SpecializationKey::ArgumentFacts>(arguments.size())};
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    SpecializationKey::ArgumentFacts& facts = key.arguments[i];
    if (const auto* scalar = function_.params[i].as_scalar();
        scalar != nullptr && scalar->var.dtype() == DType::Int64) {
      const std::int64_t value = std::get<Constant>(arguments[i]).as<Number>()->cast_to(DType::Int64).bits;
      facts = {value % gpu::vector_bytes == 0,
               {compute_log2_bound(value, size_variables_.contains(scalar->var.get()), true)}};
    }
    const auto* array = function_.params[i].as_array();
    if (array == nullptr) continue;
    const auto& argument_view = std::get<ArrayView>(arguments[i]);
    const ArrayView& view = array->is_flat ? runtime::flatten_view(argument_view) : argument_view;
    const auto contiguous_axis = variant_.layouts[i].unit_axis;
    facts.is_aligned = contiguous_axis && is_vector_aligned(view, *contiguous_axis);
    for (int axis = 0; axis < view.rank; ++axis) {
      facts.log2_bounds[axis] = compute_log2_bound(view.shape[axis], size_variables_.contains(array->shape[axis].get()),
                                                   contiguous_axis == axis);
    }
  }
  return key;
}

Function assume_specialization(Function function, const SpecializationKey& key, bool is_sliced) {
  const StorageSet assigned_variables = compute_effects(function.body).writes;
  const auto assume_size = [&](const Expr& size, int multiple, int log2_bound) {
    if (size.as<Variable>() == nullptr || assigned_variables.contains(size.get())) return;
    if (multiple > 1) function.preconditions.push_back(equal(size % index(multiple), index(0)));
    if (log2_bound != 0) function.preconditions.push_back(size <= index(std::int64_t{1} << log2_bound));
  };
  function.is_for_cuda = !is_sliced;
  passes::create_stride_variables(function);
  for (std::size_t i = 0; i < key.arguments.size(); ++i) {
    const auto& [is_aligned, log2_bounds] = key.arguments[i];
    if (const auto* scalar = function.params[i].as_scalar())
      assume_size(scalar->var, is_aligned ? gpu::vector_bytes : 1, log2_bounds[0]);
    auto* array = std::get_if<ArrayParam>(&function.params[i].kind);
    if (array == nullptr) continue;
    array->is_aligned = is_aligned;
    const int multiple = is_aligned ? gpu::vector_bytes / get_dtype_size(array->buffer->dtype) : 1;
    for (int axis = 0; axis < std::ssize(array->shape); ++axis) {
      assume_size(array->shape[axis], array->contiguous_axis == axis ? multiple : 1, log2_bounds[axis]);
      assume_size(array->strides[axis], multiple, 0);
    }
  }
  return function;
}

}  // namespace kiln::cuda
