#include "runtime/signature.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "kiln/launch.h"
#include "runtime/cpu_resources.h"
#include "runtime/overlap.h"
#include "support/number.h"
#include "support/stated_limits.h"
#include "support/text.h"

namespace kiln::runtime {
namespace {

constexpr std::int64_t max_short_extent = 4;
/// A launch on fewer bytes is too short to justify compiling another variant.
constexpr std::int64_t min_bytes_for_short_extents = 64 << 10;
/// One pass over this many elements takes about a second.
constexpr std::int64_t huge_element_count = std::int64_t{1} << 28;

int compute_grid_rank(Grid grid) {
  const auto [x, y, z] = grid.blocks;
  if (std::min({x, y, z}) < 0 ||
      1.0 * static_cast<double>(x) * static_cast<double>(y) * static_cast<double>(z) > limits::max_extent) {
    throw_error<LaunchError>({}, "bad-grid",
                             "the grid is ({}, {}, {}), but no extent may be negative, and the limit is 2**48 blocks",
                             x, y, z);
  }
  const Extents block = grid.threads.value_or(Extents{1, 1, 1});
  if (y != 1 || z != 1 || block[1] != 1 || block[2] != 1) return 3;
  return x != 1 || block[0] != 1 ? 1 : 0;
}

void check_scalar(const ParameterConstraint& constraint, const Argument& argument) {
  const auto* constant = std::get_if<Constant>(&argument);
  const Number* number = constant != nullptr ? constant->as<Number>() : nullptr;
  if (number == nullptr)
    throw_error<LaunchError>(constraint.loc, "wrong-argument-type", "`{}` must be a number", constraint.name);
  if (is_float(constraint.dtype) || number->dtype == constraint.dtype) return;
  if (is_float(number->dtype) || to_wide_int(*number) < get_min_value(constraint.dtype) ||
      to_wide_int(*number) > get_max_value(constraint.dtype)) {
    throw_error<LaunchError>(constraint.loc, "wrong-argument-type", "`{}` is {}, which cannot hold {}", constraint.name,
                             constraint.dtype, to_string(*number));
  }
}

[[noreturn]] void reject_shape(const ParameterConstraint& constraint, const ArrayView& view, std::string_view kind,
                               std::string_view detail = "") {
  const std::string declared_shape =
      format_tuple(constraint.shape, [](const ParameterConstraint::Extent& extent) { return extent.name; });
  throw_error<LaunchError>(constraint.loc, kind, "`{}` must have shape {}, but the array has shape {}{}",
                           constraint.name, declared_shape, format_array_shape(view), detail);
}

void check_shape(const Signature& signature, Arguments arguments, const ParameterConstraint& constraint,
                 const ArrayView& view) {
  if (view.rank != std::ssize(constraint.shape)) reject_shape(constraint, view, "wrong-rank");
  for (int axis = 0; axis < view.rank; ++axis) {
    const ParameterConstraint::Extent& extent = constraint.shape[axis];
    if (extent.fixed && *extent.fixed != view.shape[axis]) reject_shape(constraint, view, "wrong-shape");
    if (!extent.same_as) continue;
    const auto [other_index, other_axis] = *extent.same_as;
    const std::int64_t expected_extent = std::get<ArrayView>(arguments[other_index]).shape[other_axis];
    if (expected_extent == view.shape[axis]) continue;
    reject_shape(constraint, view, "wrong-shape",
                 fmt::format("; `{}` binds {} = {}", signature[other_index].name, extent.name, expected_extent));
  }
}

/// Validates `view` against `constraint`, apart from its shape. Returns the product of its nonzero extents.
std::int64_t check_array(const ParameterConstraint& constraint, const ArrayView& view) {
  if (view.dtype != constraint.dtype) {
    throw_error<LaunchError>(constraint.loc, "wrong-dtype", "`{}` must be an array of {}, but it has {}",
                             constraint.name, constraint.dtype, view.dtype);
  }
  std::int64_t element_count = 1;
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.shape[axis] < 0 ||
        __builtin_mul_overflow(element_count, std::max<std::int64_t>(view.shape[axis], 1), &element_count) ||
        element_count > limits::max_extent)
      throw_error<LaunchError>(constraint.loc, "wrong-shape", "`{}` has shape {}, and the limit is 2**48 elements",
                               constraint.name, format_array_shape(view));
  }
  if (constraint.flat && !view.is_row_major()) {
    throw_error<LaunchError>(constraint.loc, "not-contiguous",
                             "`{}` is a `GlobalAddress`, so its array must be contiguous and row-major; without the "
                             "annotation it takes any strides",
                             constraint.name);
  }
  if (constraint.is_address_taken && !view.is_row_major()) {
    throw_error<LaunchError>(
        constraint.loc, "not-contiguous",
        "a linked function gets a pointer into `{}`, so its array must be contiguous and row-major", constraint.name);
  }
  if (!constraint.written) return element_count;
  if (view.read_only)
    throw_error<LaunchError>(constraint.loc, "read-only", "the kernel writes to `{}`, but its array is read-only",
                             constraint.name);
  if (may_self_overlap(view)) {
    throw_error<LaunchError>(constraint.loc, "overlap",
                             "the kernel writes to `{}`, but elements of its array share memory; pass a copy",
                             constraint.name);
  }
  return element_count;
}

void infer_layout(const ArrayView& view, Layout& layout) {
  const int element_bytes = get_dtype_size(view.dtype);
  auto address_bits = std::bit_cast<std::int64_t>(view.data);
  int contiguous_axis = -1;
  int singleton_axis = -1;
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.shape[axis] <= 1) {
      singleton_axis = axis;
      continue;
    }
    address_bits |= view.strides[axis];
    if (view.strides[axis] == element_bytes) contiguous_axis = axis;
  }
  layout.misaligned = (address_bits & (element_bytes - 1)) != 0;
  if (!layout.misaligned && std::max(contiguous_axis, singleton_axis) >= 0)
    layout.unit_axis = contiguous_axis >= 0 ? contiguous_axis : singleton_axis;
}

SizeClass classify_size(std::int64_t bytes) {
  const auto query_cache_bytes = [](int name, std::int64_t default_bytes) {
    return sysconf(name) > 0 ? sysconf(name) : default_bytes;
  };
  static const std::int64_t core_cache_bytes = query_cache_bytes(_SC_LEVEL2_CACHE_SIZE, 1 << 20) *
                                               std::min(thread_count(), count_l2_caches(get_available_cores()));
  // A server reports the L3 slices of its whole package, which a few cores cannot fill.
  static const std::int64_t shared_cache_bytes =
      std::min(query_cache_bytes(_SC_LEVEL3_CACHE_SIZE, 16 << 20), std::int64_t{std::max(thread_count(), 8)} << 22);
  if (bytes <= core_cache_bytes / 2) return SizeClass::CoreCaches;
  return bytes <= core_cache_bytes + shared_cache_bytes + (shared_cache_bytes / 4) ? SizeClass::SharedCache
                                                                                   : SizeClass::Memory;
}

/// Records identical views in `variant`, and throws LaunchError if a written array has any other overlap.
void check_overlaps(const Signature& signature, Arguments arguments, Variant& variant) {
  for (std::size_t i = 0; i < signature.size(); ++i) {
    for (const std::size_t j : signature[i].disjoint_from) {
      if (!may_overlap(std::get<ArrayView>(arguments[i]), std::get<ArrayView>(arguments[j]))) continue;
      throw_error<LaunchError>(
          signature[i].loc, "overlap",
          "`{0}` shares memory with `{1}`, but a write to `{0}` would change what the kernel reads "
          "from `{1}`; pass a copy of `{1}`",
          signature[i].name, signature[j].name);
    }
    if (signature[i].kind != ParameterConstraint::Kind::Array || !signature[i].written) continue;
    const auto& written_view = std::get<ArrayView>(arguments[i]);
    const AddressRange footprint(written_view);
    for (std::size_t j = 0; j < signature.size(); ++j) {
      if (j == i || signature[j].kind != ParameterConstraint::Kind::Array) continue;
      const auto& other_view = std::get<ArrayView>(arguments[j]);
      if (!footprint.intersects(AddressRange(other_view))) continue;
      if (is_same_view(written_view, other_view) && !signature[i].zeroed) {
        if (!variant.layouts[i].same_as) variant.layouts[j].same_as = i;
      } else if (may_overlap(written_view, other_view)) {
        throw_error<LaunchError>(
            signature[i].loc, "overlap", "the kernel {} `{}`, which shares memory with `{}`; pass a copy of one",
            signature[i].zeroed ? "zero-initializes" : "writes to", signature[i].name, signature[j].name);
      }
    }
  }
}

void fill_with_zeros(const ArrayView& view, char* address, int axis) {
  if (axis == view.rank) {
    std::memset(address, 0, get_dtype_size(view.dtype));
  } else if (axis + 1 == view.rank && view.strides[axis] == get_dtype_size(view.dtype)) {
    std::memset(address, 0, view.shape[axis] * get_dtype_size(view.dtype));
  } else {
    for (std::int64_t i = 0; i < view.shape[axis]; ++i)
      fill_with_zeros(view, address + (i * view.strides[axis]), axis + 1);
  }
}

}  // namespace

Variant check_launch(const Signature& signature, Grid grid, Arguments arguments) {
  Variant variant{std::vector<Layout>(signature.size()), compute_grid_rank(grid)};
  std::int64_t bytes = 0;
  for (std::size_t i = 0; i < signature.size(); ++i) {
    const ParameterConstraint& constraint = signature[i];
    if (constraint.kind == ParameterConstraint::Kind::Scalar) check_scalar(constraint, arguments[i]);
    if (constraint.kind != ParameterConstraint::Kind::Array) continue;
    const auto* view = std::get_if<ArrayView>(&arguments[i]);
    if (view == nullptr)
      throw_error<LaunchError>(constraint.loc, "wrong-argument-type", "`{}` must be an array", constraint.name);
    const std::int64_t element_count = check_array(constraint, *view);
    if (!constraint.flat) check_shape(signature, arguments, constraint, *view);
    constraint.flat ? infer_layout(flatten_view(*view), variant.layouts[i]) : infer_layout(*view, variant.layouts[i]);
    variant.has_huge_array |= element_count > huge_element_count;
    const AddressRange footprint(*view);
    bytes += std::min(footprint.end - footprint.begin, element_count * get_dtype_size(view->dtype));
  }
  variant.size = classify_size(bytes);
  for (std::size_t i = 0; i < signature.size() && bytes >= min_bytes_for_short_extents; ++i) {
    if (!signature[i].is_indexed_by_loops) continue;
    const auto& view = std::get<ArrayView>(arguments[i]);
    for (int axis = 0; axis < view.rank; ++axis)
      variant.layouts[i].short_extents[axis] = view.shape[axis] <= max_short_extent ? view.shape[axis] : 0;
  }
  check_overlaps(signature, arguments, variant);
  return variant;
}

void zero_outputs(const Signature& signature, Arguments arguments) {
  for (std::size_t i = 0; i < signature.size(); ++i) {
    if (!signature[i].zeroed) continue;
    const auto& view = std::get<ArrayView>(arguments[i]);
    if (view.size() > 0)
      fill_with_zeros(view.is_row_major() ? flatten_view(view) : view, static_cast<char*>(view.data), 0);
  }
}

ArrayView flatten_view(const ArrayView& view) {
  const std::int64_t element_count = view.size();
  ArrayView flat_view(view.data, view.dtype, std::span(&element_count, 1));
  std::tie(flat_view.gpu_index, flat_view.stream) = std::pair(view.gpu_index, view.stream);
  return flat_view;
}

}  // namespace kiln::runtime
