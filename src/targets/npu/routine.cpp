#include "targets/npu/routine.h"

#include <map>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/operands.h"
#include "ir/strided_slice.h"
#include "ir/traverse.h"
#include "passes/tiles/loop_nest_builder.h"
#include "targets/npu/machine.h"

namespace kiln::npu {
namespace {

using namespace ir;

Expr get_tile_bytes(const Expr& tile) {
  return compute_element_count(tile.shape()) * index(get_dtype_size(tile.dtype()));
}

/// Returns the bytes that the vector unit processes: one pass for each operation, and several for slow operations.
Expr estimate_vector_work(const Stmt& stmt) {
  constexpr int sorting_passes = 32;
  Expr work = index(0);
  Expr moved_bytes = index(0);
  walk_exprs({stmt}, [&](const Expr& subexpr) {
    if (!subexpr.is_tile() && subexpr.as<Reduce>() == nullptr) return;
    moved_bytes = max(moved_bytes, get_tile_bytes(subexpr));
    if (const auto* node = subexpr.as<Apply>()) {
      const int cost = get_op_info(node->op).cost;
      const int bytes = std::max(get_dtype_size(subexpr.dtype()), get_dtype_size(node->operands.back().dtype()));
      work = work + compute_element_count(subexpr.shape()) * index(bytes * (cost >= 30 ? 4 : cost >= 8 ? 2 : 1));
    }
    if (const auto* node = subexpr.as<Reduce>()) work = work + get_tile_bytes(node->tile);
    if (const auto* node = subexpr.as<Scan>()) work = work + get_tile_bytes(node->tile) * index(2);
    if (const auto* node = subexpr.as<Argsort>()) work = work + get_tile_bytes(node->tile) * index(sorting_passes);
  });
  const auto* copy = stmt.as<CopyOut>();
  if (copy != nullptr && copy->offsets.empty()) moved_bytes = get_tile_bytes(read_region(copy->destination));
  return max(work, moved_bytes);
}

/// Returns the work of `matmul` in 16-bit multiply-adds. Other dtypes are scaled in proportion to their size.
Expr estimate_matrix_work(const Matmul& matmul) {
  return compute_element_count(matmul.acc.shape()) * matmul.a.shape().back() * index(get_dtype_size(matmul.a.dtype())) /
         index(2);
}

/// Returns the lane count of a gather, scatter or fill, and the bytes that its active lanes transfer.
std::pair<Expr, Expr> compute_traffic(const Stmt& stmt) {
  const auto* copy = stmt.as<CopyOut>();
  const Access* access =
      copy != nullptr && copy->value.as<Load>() != nullptr ? &copy->value.as<Load>()->source : nullptr;
  for_each_field<Access>(stmt->kind, [&](const Access& stmt_access) { access = &stmt_access; });
  if (access == nullptr)
    return {compute_element_count(get_slice_shape(copy->destination.strided_slice)),
            get_tile_bytes(read_region(copy->destination))};
  const Expr lane_count = compute_element_count(
      make_expr(Load{*access, access->mask ? constant(access->buffer->dtype, 0) : Expr()}).shape());
  const Expr mask = access->mask ? cast(DType::Int64, access->mask) : index(1);
  const Expr active_lane_count =
      mask.is_tile() ? reduce(Op::Add, mask, passes::get_all_axes(mask.rank())) : mask * lane_count;
  return {lane_count, active_lane_count * index(get_dtype_size(access->buffer->dtype))};
}

/// Replaces each scalar that the statement does not declare by a parameter.
struct FreeScalarExtractor final : Rewriter {
  StorageSet local_variables;
  std::map<Expr, Var, ExprOrder> parameters;
  std::vector<Expr> free_scalars;

  Expr visit_expr(const Expr& expr) override {
    if ((expr.as<Variable>() == nullptr || local_variables.contains(expr.get())) && expr.as<LaunchIndex>() == nullptr)
      return rebuild_node(expr);
    const auto [it, is_new] = parameters.try_emplace(expr, "scalar", expr.dtype());
    if (is_new) free_scalars.push_back(expr);
    return it->second;
  }
};

}  // namespace

Routine::Routine(const Stmt& stmt, int pipe, const Function& program, const runtime::Variant& variant,
                 const std::unordered_map<StorageId, Shape>& shapes, const scratchpad::Machine& machine)
    : function_{.name = "instruction", .loc = stmt->loc} {
  const Effects effects = compute_effects(stmt);
  std::map<std::uint64_t, Buffer> views;
  const auto add_operand = [&](const Buffer& buffer, std::optional<StridedSlice> slice) {
    Buffer base_buffer = buffer;
    while (base_buffer->base) base_buffer = base_buffer->base;
    for (Buffer view = buffer; view->base; view = view->base) views.emplace(view->id, view);
    const auto it = std::ranges::find(operands, base_buffer, &Operand::buffer);
    if (it != operands.end()) return it->slice.reset();
    operands.push_back(
        {base_buffer, effects.writes.contains(base_buffer.get()), buffer->base ? std::nullopt : std::move(slice)});
  };
  const auto collect_operands = [&](const auto& kind) {
    for_each_field<Region>(kind, [&](const Region& region) { add_operand(region.buffer, region.strided_slice); });
    for_each_field<Access>(kind, [&](const Access& access) { add_operand(access.buffer, std::nullopt); });
  };
  walk_preorder({stmt}, [&](const Stmt& inner_stmt) { collect_operands(inner_stmt->kind); });
  walk_exprs({stmt}, [&](const Expr& subexpr) { collect_operands(subexpr->kind); });
  Block body;
  for (const auto& [id, view] : views) body.emplace_back(Alias{view, shapes.at(view.get())}, stmt->loc);
  const Stmt& main_stmt = stmt.as<If>() != nullptr ? stmt.as<If>()->then_block[0] : stmt;
  reads_global = pipe == scratchpad::load_pipe || (pipe == scratchpad::store_pipe && main_stmt.as<Atomic>() != nullptr);
  writes_global = pipe == scratchpad::store_pipe;
  const Buffer moved_bytes = make_buffer("moved_bytes", DType::Int64);
  if (reads_global || writes_global) {
    const auto [lane_count, bytes] = compute_traffic(main_stmt);
    body.emplace_back(Store{make_unchecked_access(moved_bytes, {}), bytes}, stmt->loc);
    work = lane_count * index(machine.row_alignment);
  } else {
    work = pipe == matrix_pipe ? estimate_matrix_work(*main_stmt.as<CopyOut>()->value.as<Matmul>())
                               : estimate_vector_work(main_stmt);
  }
  body.push_back(stmt);

  FreeScalarExtractor extractor;
  extractor.local_variables = effects.declarations;
  function_.body = extractor.visit_block(body);
  for (const Operand& operand : operands) {
    const auto param = std::ranges::find_if(program.params, [&](const Param& candidate) {
      return candidate.as_array() != nullptr && candidate.as_array()->buffer == operand.buffer;
    });
    ArrayParam array{operand.buffer, shapes.at(operand.buffer.get())};
    for (Expr& extent : array.shape) extent = as_int(extent) ? extent : Var("extent", DType::Int64);
    runtime::Layout& layout = variant_.layouts.emplace_back();
    if (!array.shape.empty()) layout.unit_axis = array.shape.size() - 1;
    if (param != program.params.end()) {
      const runtime::Layout& argument_layout = variant.layouts[param - program.params.begin()];
      std::tie(layout.unit_axis, layout.misaligned) = std::tie(argument_layout.unit_axis, argument_layout.misaligned);
    }
    function_.params.push_back({operand.buffer->name, array});
  }
  scalars = extractor.free_scalars;
  for (const Expr& scalar : scalars)
    function_.params.push_back({"scalar", ScalarParam{extractor.parameters.at(scalar)}});
  if (reads_global || writes_global) function_.params.push_back({moved_bytes->name, ArrayParam{moved_bytes}});
  variant_.layouts.resize(function_.params.size());
  // Compiling it as one block of a grid keeps it on one thread.
  variant_.grid_rank = 1;
}

void Routine::compile() { executable_ = get_cpu_target(false).compile(function_, variant_, nullptr); }

std::int64_t Routine::run(std::vector<Argument> arguments, Host& host, runtime::Statistics& statistics) const {
  std::int64_t moved_bytes = 0;
  if (reads_global || writes_global) arguments.emplace_back(ArrayView(&moved_bytes, {}));
  executable_->run({}, arguments, host, statistics);
  return moved_bytes;
}

}  // namespace kiln::npu
