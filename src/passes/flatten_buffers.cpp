// Assigns strides to every buffer and linearizes the indices of every access.
//   x[i, j]   =>   x[i * x_stride_0 + j]
// The strides of an argument become parameters, except along its contiguous axis. Expects tiles to be lowered.
#include "passes/flatten_buffers.h"

#include <algorithm>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/traverse.h"

namespace kiln::passes {
namespace {

using namespace ir;

struct BufferFlattener final : Rewriter {
  std::unordered_map<Buffer, std::vector<Expr>> strides;
  std::unordered_map<Buffer, Expr> unpadded_row_lengths;  ///< For each buffer whose rows are padded.
  const For* vector_loop = nullptr;
  StorageSet lane_values;  ///< The variables and buffers that `vector_loop` declares.
  Simd simd;

  explicit BufferFlattener(Simd vector_unit) : simd(vector_unit) {}

  /// Computes the strides of `buffer`, padding its rows to `row_alignment` elements. Returns the element count.
  Expr compute_layout(const Buffer& buffer, const Shape& shape, std::int64_t row_alignment, Block& out) {
    std::vector<Expr>& buffer_strides = strides[buffer];
    buffer_strides.resize(shape.size());
    Expr stride = index(1);
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      buffer_strides[axis] = stride;
      Expr extent = visit_expr(shape[axis]);
      // A short row is not worth padding: it shares its cache line with the next.
      if (axis + 1 == shape.size() && row_alignment > 1 && as_int(extent).value_or(row_alignment) >= row_alignment) {
        unpadded_row_lengths[buffer] = extent;
        extent = ceildiv(extent, index(row_alignment)) * index(row_alignment);
      }
      stride = stride * extent;
      if (axis == 0 || stride->node_count == 1) continue;
      const Var stride_var(fmt::format("{}_stride_{}", buffer->name, axis - 1), DType::Int64);
      out.emplace_back(Let{stride_var, stride});
      stride = stride_var;
    }
    return stride;
  }

  /// Returns `count`, or INT64_MAX if the element count of `shape` is so large that `count` may have overflowed.
  Expr saturate_count(const Expr& count, const Shape& shape) {
    if (get_static_size(shape)) return count;
    Expr float_count = constant(DType::Float64, 1);
    for (const Expr& extent : shape) float_count = float_count * cast(DType::Float64, visit_expr(extent));
    return select(float_count < constant(DType::Float64, 0x1p50), count, index(INT64_MAX));
  }

  void visit_stmt(const Stmt& stmt, Block& out) override {
    if (const auto* allocate = stmt.as<Allocate>()) {
      Allocate flattened_node = *allocate;
      const int max_lane_count =
          std::max(simd.get_lane_count(flattened_node.buffer->dtype), simd.get_lane_count(DType::Float32));
      flattened_node.shape = {saturate_count(
          compute_layout(flattened_node.buffer, flattened_node.shape, max_lane_count, out), flattened_node.shape)};
      out.emplace_back(std::move(flattened_node), stmt->loc);
    } else if (const auto* alias = stmt.as<Alias>()) {
      compute_layout(alias->buffer, alias->shape, 1, out);
      for (Expr& stride : strides[alias->buffer]) stride = stride * strides.at(alias->buffer->base)[0];
    } else if (stmt.as<Invoke>() != nullptr) {
      Invoke flattened_node = *rebuild_node(stmt).as<Invoke>();
      for (Buffer& buffer : flattened_node.accessed_buffers) buffer = buffer->base ? buffer->base : buffer;
      out.emplace_back(std::move(flattened_node), stmt->loc);
    } else {
      const For* outer_vector_loop = vector_loop;
      if (const auto* loop = stmt.as<For>(); loop != nullptr && loop->is_vectorized) {
        vector_loop = loop;
        lane_values = compute_effects(stmt).declarations;
      }
      out.push_back(rebuild_node(stmt));
      vector_loop = outer_vector_loop;
    }
  }

  void visit_access(Access& access) override {
    const std::vector<Expr>& buffer_strides = strides.at(access.buffer);
    if (const auto row_length = unpadded_row_lengths.find(access.buffer);
        row_length != unpadded_row_lengths.end() && vector_loop != nullptr) {
      const auto varies_by_lane = [&](const Expr& subscript) {
        return has_intersection(compute_effects(subscript).reads, lane_values);
      };
      access.is_padded = !access.mask && is_int(vector_loop->begin, 0) &&
                         are_identical(vector_loop->end, row_length->second) &&
                         are_identical(access.indices.back(), vector_loop->index) &&
                         std::ranges::count_if(access.indices, varies_by_lane) == 1;
    }
    Expr offset = index(0);
    for (std::size_t axis = 0; axis < buffer_strides.size(); ++axis)
      offset = offset + access.indices[axis] * buffer_strides[axis];
    access.indices = {offset};
    if (access.buffer->base) access.buffer = access.buffer->base;
  }
};

}  // namespace

void create_stride_variables(Function& function) {
  for (Param& param : function.params) {
    auto* array = std::get_if<ArrayParam>(&param.kind);
    if (array == nullptr) continue;
    for (auto axis = static_cast<int>(array->strides.size()); axis < std::ssize(array->shape); ++axis) {
      const std::string name = fmt::format("{}_stride_{}", param.name, axis);
      array->strides.push_back(array->contiguous_axis == axis ? index(1) : Var(name, DType::Int64));
    }
  }
}

Function flatten_buffers(Function function, Simd simd) {
  BufferFlattener flattener(simd);
  create_stride_variables(function);
  for (const Param& param : function.params) {
    if (const auto* array = param.as_array()) flattener.strides[array->buffer] = array->strides;
  }
  function.body = flattener.visit_block(function.body);
  function.is_flattened = true;
  return function;
}

}  // namespace kiln::passes
