// The device heap is slow and has 8 MB for all threads, so it is used only for arrays whose size depends on data.
//   t = allocate(min(n, 8))         =>   t = allocate(8)
//   t = allocate(n); t[i] = v       =>   workspace[thread_index * n + i] = v
#include "targets/cuda/place_thread_arrays.h"

#include "analysis/ranges.h"
#include "codegen/cuda_printer.h"
#include "ir/build.h"

namespace kiln::cuda {
namespace {

using namespace ir;

/// The driver reserves local memory for every resident thread, so a bound must be small to be worth rounding up to.
constexpr std::int64_t max_bounded_local_bytes = 1 << 10;

class PlaceThreadArrays final : public analysis::RangeRewriter {
 public:
  PlaceThreadArrays(LoweredKernel& kernel, bool uses_workspaces)
      : RangeRewriter(kernel.function),
        kernel_(kernel),
        local_variables_(compute_effects(kernel.function.body).declarations),
        uses_workspaces_(uses_workspaces) {
    for (int axis = 0; axis < 3; ++axis) {
      const Expr extent = kernel.function.uses_threads
                              ? make_expr(LaunchIndex{LaunchIndex::Kind::BlockDim, axis})
                              : index(kernel.threads[axis] * (axis == 0 ? kernel.cluster_size : 1));
      thread_index_ = thread_index_ + Geometry::get_index(3 + axis) * block_threads_;
      block_threads_ = block_threads_ * extent;
    }
    grid_threads_ = block_threads_;
    for (int axis = 0; axis < 3; ++axis) {
      thread_index_ = thread_index_ + Geometry::get_index(axis) * grid_threads_;
      grid_threads_ = grid_threads_ * make_expr(LaunchIndex{LaunchIndex::Kind::BlockNum, axis});
    }
  }

  void visit_stmt(const Stmt& stmt, Block& out) override {
    const auto* array = stmt.as<Allocate>();
    if (array == nullptr || codegen::is_local_array(*array)) return out.push_back(rebuild_node(stmt));
    const Expr count = visit_expr(array->shape[0]);
    // Bound the element count itself, without the guard that saturates it.
    const Apply* guard = as_op(count, Op::Select);
    const bool is_guarded = guard != nullptr && is_int(guard->operands[2], INT64_MAX);
    const Expr unguarded_count = is_guarded ? guard->operands[1] : count;
    const std::int64_t element_bytes = get_dtype_size(array->buffer->dtype);
    const auto static_bound = ranges.find_constant_upper_bound(unguarded_count);
    const bool is_local = static_bound && *static_bound <= max_bounded_local_bytes / element_bytes;
    const Expr bound = is_local ? index(*static_bound) : find_launch_bound(unguarded_count);
    if (!bound) return out.push_back(rebuild_node(stmt));
    // A clamped capacity exceeds the limit on workspaces, so it is never launched.
    const Expr capacity = min(max(bound, index(1)), index(max_thread_workspace_bytes + 1));
    if (is_guarded && !ranges.can_prove_less_equal(count, capacity))
      out.emplace_back(
          Assert{count <= capacity, Message() << "there is not enough memory for this local array", "out-of-memory"},
          stmt->loc);
    if (is_local) {
      Allocate local_array = *array;
      local_array.shape = {capacity};
      out.emplace_back(std::move(local_array), stmt->loc);
      return;
    }
    const Var offset(array->buffer->name + "_offset", DType::Int64);
    out.emplace_back(Let{offset, thread_index_ * capacity}, stmt->loc);
    offsets_[array->buffer] = offset;
    add_workspace(array->buffer, capacity);
  }

  void visit_access(Access& access) override {
    if (const auto it = offsets_.find(access.buffer); it != offsets_.end())
      access.indices[0] = it->second + access.indices[0];
  }

 private:
  /// Returns an upper bound on `count` that the host can evaluate for a launch, or null.
  [[nodiscard]] Expr find_launch_bound(const Expr& count) const {
    if (!uses_workspaces_) return {};
    return ranges.find_bound(count, analysis::BoundSide::Upper, [&](const Expr& leaf) {
      if (const auto* launch = leaf.as<LaunchIndex>())
        return launch->kind == LaunchIndex::Kind::BlockDim && kernel_.function.uses_threads;
      return !local_variables_.contains(leaf.get()) && !is_float(leaf.dtype());
    });
  }

  void add_workspace(const Buffer& buffer, const Expr& capacity) {
    kernel_.function.params.push_back(
        {buffer->name, ArrayParam{.buffer = buffer, .shape = {index(0)}, .strides = {index(1)}}});
    kernel_.workspaces.emplace_back(buffer->dtype, grid_threads_ * capacity);
    const Expr bytes = block_threads_ * capacity * index(get_dtype_size(buffer->dtype));
    kernel_.thread_workspace_bytes = kernel_.thread_workspace_bytes ? kernel_.thread_workspace_bytes + bytes : bytes;
  }

  LoweredKernel& kernel_;
  StorageSet local_variables_;
  bool uses_workspaces_;
  Expr thread_index_ = index(0), block_threads_ = index(1), grid_threads_;
  std::unordered_map<Buffer, Expr> offsets_;
};

}  // namespace

void place_thread_arrays(LoweredKernel& kernel, bool uses_workspaces) {
  kernel.function.body = PlaceThreadArrays(kernel, uses_workspaces).visit_block(kernel.function.body);
}

}  // namespace kiln::cuda
