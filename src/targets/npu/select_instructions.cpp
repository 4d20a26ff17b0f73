// Assigns each tile an on-chip buffer, and splits statements until each is one instruction of one pipe.
//   y[i] = exp(x[i] - max(x[i]))   =>   a[:] = x[i]; m[()] = max(a); b[:] = x[i]; c[:] = exp(b - m); y[i] = c
// Element-wise operations stay fused. A float scalar that is computed from a tile also stays on chip, since the issuer
// would otherwise stall on it. Expects the checks of scalar accesses and regions to be explicit.
#include "targets/npu/select_instructions.h"

#include <fmt/ranges.h>

#include <utility>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/operands.h"
#include "ir/printer.h"
#include "ir/strided_slice.h"
#include "ir/traverse.h"
#include "targets/npu/machine.h"

namespace kiln::npu {
namespace {

using namespace ir;
using scratchpad::issue_pipe, scratchpad::load_pipe, scratchpad::store_pipe;

Expr strip_slice(const Expr& tile) { return tile.as<Slice>() != nullptr ? tile.as<Slice>()->tile : tile; }

bool has_tile(const Expr& expr) {
  return contains(expr, [](const Expr& subexpr) { return subexpr.is_tile(); });
}

/// Decides which variables are stored on chip, and in which memory.
class VariableScopes {
 public:
  explicit VariableScopes(const Block& body) {
    std::unordered_map<StorageId, int> non_matmul_use_counts;
    std::vector<std::pair<Var, Expr>> definitions;
    walk_exprs(body, [&](const Expr& expr) {
      if (expr.as<Variable>() != nullptr) ++non_matmul_use_counts[expr.get()];
      const auto* matmul = expr.as<Matmul>();
      if (matmul != nullptr)
        --non_matmul_use_counts[strip_slice(matmul->a).get()], --non_matmul_use_counts[strip_slice(matmul->b).get()];
    });
    walk_preorder(body, [&](const Stmt& stmt) {
      if (const auto* let = stmt.as<Let>()) definitions.emplace_back(let->var, let->value);
      if (const auto* assign = stmt.as<Assign>()) definitions.emplace_back(assign->var, assign->value);
      if (const auto* atomic = stmt.as<Atomic>()) atomic_results_.insert(atomic->old_value.get());
    });
    for (const auto& [var, value] : definitions) {
      const auto use_count = non_matmul_use_counts.find(var.get());
      if (var.is_tile() && use_count != non_matmul_use_counts.end() && use_count->second == 0)
        scopes_[var.get()] = "staging";
      if (fuse_matmul_accumulator(value).as<Matmul>() != nullptr) scopes_[var.get()] = "accumulator";
      const bool is_from_tile =
          contains(value, [&](const Expr& subexpr) { return subexpr.is_tile() || scopes_.contains(subexpr.get()); });
      if (var.is_tile() || (is_float(var.dtype()) && is_from_tile && !atomic_results_.contains(var.get())))
        scopes_.try_emplace(var.get(), "vector");
    }
  }

  /// Returns the scope of `var`, or "" if it is one of the issuer's scalars.
  [[nodiscard]] std::string get_scope(const Expr& var) const {
    return scopes_.contains(var.get()) ? scopes_.at(var.get()) : "";
  }

 private:
  std::unordered_map<StorageId, std::string> scopes_;
  StorageSet atomic_results_;
};

/// Returns the name of `stmt` in a trace: a list of its operations.
std::string summarize_operations(const Stmt& stmt) {
  std::vector<std::string> names;
  for_each_operand(stmt, [&](const Expr& operand) {
    walk_preorder(operand, [&](const Expr& subexpr) {
      const auto* operation = subexpr.as<Apply>();
      const auto* reduction = subexpr.as<Reduce>();
      const std::string name(operation != nullptr && (subexpr.is_tile() || is_float(subexpr.dtype()))
                                 ? get_op_info(operation->op).name
                             : reduction != nullptr             ? "reduce"
                             : subexpr.as<Scan>() != nullptr    ? "cumsum"
                             : subexpr.as<Argsort>() != nullptr ? "sort"
                                                                : "");
      if (!name.empty() && std::ranges::count(names, name) == 0 && names.size() < 4) names.insert(names.begin(), name);
    });
  });
  return names.empty() ? "copy" : fmt::to_string(fmt::join(names, ", "));
}

class InstructionSelector {
 public:
  InstructionSelector(const Function& function, const scratchpad::Machine& machine, Selection& selection)
      : scopes_(function.body), machine_(machine), selection_(selection) {
    walk_preorder(function.body, [&](const Stmt& stmt) {
      if (const auto* view = stmt.as<Alias>()) aliased_buffers_.insert(get_root_buffer(view->buffer));
    });
  }

  Block lower_block(const Block& stmts) {
    Block out;
    Block* const outer_block = std::exchange(out_, &out);
    for (const Stmt& stmt : stmts) {
      loc_ = stmt->loc;
      std::visit([&](const auto& node) { lower_stmt(node, stmt); }, stmt->kind);
    }
    out_ = outer_block;
    return out;
  }

 private:
  struct OnChipBuffer {
    std::string scope;
    Shape shape;
  };

  [[nodiscard]] bool is_on_chip(const Buffer& buffer) const {
    return on_chip_buffers_.contains(get_root_buffer(buffer));
  }
  [[nodiscard]] std::string get_buffer_scope(const Buffer& buffer) const {
    return on_chip_buffers_.at(get_root_buffer(buffer)).scope;
  }
  [[nodiscard]] Region get_full_region(const Buffer& buffer) const {
    return {buffer, make_full_slice(on_chip_buffers_.at(buffer.get()).shape), loc_};
  }
  [[nodiscard]] Expr read_buffer(const Buffer& buffer) const {
    return on_chip_buffers_.at(buffer.get()).shape.empty() ? load(buffer, {}) : read_region(get_full_region(buffer));
  }

  /// Returns whether `region` is a whole, unaliased on-chip buffer, as DMA requires.
  [[nodiscard]] bool is_whole_tile(const Region& region, const std::vector<Expr>& offsets) const {
    return is_on_chip(region.buffer) && offsets.empty() && !aliased_buffers_.contains(get_root_buffer(region.buffer)) &&
           is_full_slice(region.strided_slice, on_chip_buffers_.at(region.buffer.get()).shape);
  }

  Buffer allocate_buffer(const std::string& name, DType dtype, const Shape& shape,
                         const std::string& scope = "vector") {
    Buffer buffer = make_buffer(name, dtype);
    on_chip_buffers_[buffer.get()] = {scope, shape};
    out_->emplace_back(Allocate{.buffer = buffer, .shape = shape, .is_zeroed = false, .scope = scope}, loc_);
    return buffer;
  }

  void emit_instruction(StmtKind kind, int pipe, const std::string& name = "", bool is_dma = false) {
    const Stmt& stmt = out_->emplace_back(std::move(kind), loc_);
    selection_[stmt.operator->()] = {pipe, name.empty() ? summarize_operations(stmt) : name, is_dma};
  }

  void emit_write(const Region& destination, const Expr& value, int pipe, const std::string& name = "") {
    if (destination.strided_slice.axes.empty())
      return emit_instruction(Store{make_unchecked_access(destination.buffer, destination.strided_slice.origin), value},
                              pipe, name);
    emit_instruction(CopyOut{destination, {}, value}, pipe, name);
  }

  Expr materialize_on_chip(const Expr& value, const std::string& name, const std::string& scope = "vector") {
    Shape shape = value.shape();
    for (Expr& extent : shape) extent = lower_scalar(extent);
    const Buffer buffer = allocate_buffer(name, value.dtype(), shape, scope);
    write_on_chip(get_full_region(buffer), value);
    return read_buffer(buffer);
  }

  /// Lowers `expr` to a scalar expression that the issuer evaluates.
  Expr lower_scalar(const Expr& expr) {
    if (const auto storage = variable_buffers_.find(expr.get()); storage != variable_buffers_.end())
      return read_buffer(storage->second);
    if (const auto* copy = expr.as<CopyIn>()) return load(copy->source.buffer, copy->source.strided_slice.origin);
    if (expr.as<Apply>() == nullptr && expr.as<Load>() == nullptr && has_tile(expr))
      return materialize_on_chip(expr, "result");
    return map_operands(expr, [&](const Expr& operand) { return lower_scalar(operand); });
  }

  Expr lower_parameter(const Expr& expr) {
    const Expr value = lower_scalar(expr);
    if (!reads_memory(value)) return value;
    const Var var("value", value.dtype());
    out_->emplace_back(Let{var, value}, loc_);
    return var;
  }

  Expr fuse_operands(const Expr& expr) {
    return map_operands(expr, [&](const Expr& operand) { return lower_elementwise(operand); });
  }

  /// Lowers `expr` to an element-wise expression over on-chip buffers.
  Expr lower_elementwise(const Expr& expr) {
    if (const auto storage = variable_buffers_.find(expr.get()); storage != variable_buffers_.end())
      return read_buffer(storage->second);
    const auto* copy = expr.as<CopyIn>();
    const auto* gather = expr.as<Load>();
    if (!expr.is_tile() && (!is_float(expr.dtype()) || copy != nullptr || gather != nullptr))
      return lower_parameter(expr);
    if (copy != nullptr && !is_on_chip(copy->source.buffer))
      return materialize_on_chip(expr, copy->source.buffer->name + "_tile");
    if (gather != nullptr && !is_on_chip(gather->source.buffer)) return materialize_on_chip(expr, "gathered");
    if (expr.as<Matmul>() != nullptr) return materialize_on_chip(expr, "matmul_result", "accumulator");
    if (expr.as<Reduce>() != nullptr || expr.as<Scan>() != nullptr || expr.as<Argsort>() != nullptr)
      return materialize_on_chip(expr, "result");
    return fuse_operands(expr);
  }

  /// Lowers `expr` to an operand that is already in memory, for a pipe that cannot compute.
  Expr lower_to_memory(const Expr& expr) {
    if (!expr.is_tile()) return lower_parameter(expr);
    if (variable_buffers_.contains(expr.get()) || (expr.as<Slice>() != nullptr && !strip_slice(expr).is_tile()))
      return lower_elementwise(expr);
    return materialize_on_chip(expr, "operand");
  }

  Expr lower_matmul_operand(const Expr& expr, const std::string& name) {
    const auto storage = variable_buffers_.find(strip_slice(expr).get());
    if (storage != variable_buffers_.end() && get_buffer_scope(storage->second) == "staging")
      return lower_elementwise(expr);
    const auto* slice = expr.as<Slice>();
    if (slice == nullptr || !slice->tile.is_tile()) return materialize_on_chip(expr, name, "staging");
    const Expr staged_operand = materialize_on_chip(slice->tile, name, "staging");
    return map_operands(expr, [&](const Expr& operand) {
      return operand.get() == slice->tile.get() ? staged_operand : lower_parameter(operand);
    });
  }

  void emit_matmul(const Region& destination, const Matmul& node) {
    Matmul matmul{lower_matmul_operand(node.a, "left"), lower_matmul_operand(node.b, "right"), read_region(destination),
                  node.allow_tf32};
    const auto storage = variable_buffers_.find(node.acc.get());
    if (get_splat_value(node.acc).as<Literal>() != nullptr) {
      matmul.acc = lower_elementwise(node.acc);
    } else if (storage == variable_buffers_.end() || storage->second != destination.buffer) {
      write_on_chip(destination, node.acc);
    }
    emit_write(destination, make_expr(std::move(matmul)), matrix_pipe, "matmul");
  }

  void check_alignment(const CopyIn& copy) const {
    if (copy.offsets.empty() || get_static_size({copy.shape.begin(), copy.shape.end() - 1}).value_or(1) <= 1) return;
    const DType dtype = copy.source.buffer->dtype;
    const std::int64_t width = as_int(copy.shape.back()).value_or(0);
    const std::int64_t alignment_elements = std::max<std::int64_t>(machine_.row_alignment / get_dtype_size(dtype), 1);
    if (width % alignment_elements == 0 || width == 1) return;
    Shape shape = copy.shape;
    shape.back() = index(round_up(width, alignment_elements));
    throw_error(copy.source.loc.file ? copy.source.loc : loc_, "misaligned-tile",
                "a row of {} {}s has {} bytes, but DMA starts each row on a multiple of {}; use a tile of shape {}",
                width, dtype, width * get_dtype_size(dtype), machine_.row_alignment, to_string(shape));
  }

  /// Emits the instructions that write `original`, which has not been lowered, to the on-chip `destination`.
  void write_on_chip(const Region& destination, const Expr& original) {
    const Expr value = fuse_matmul_accumulator(original);
    const auto* copy = value.as<CopyIn>();
    const auto* gather = value.as<Load>();
    const bool is_direct = value.is_tile() && is_whole_tile(destination, {});
    if (is_direct && copy != nullptr && !is_on_chip(copy->source.buffer)) {
      check_alignment(*copy);
      const Expr source = map_operands(value, [&](const Expr& operand) { return lower_parameter(operand); });
      return emit_instruction(CopyOut{destination, {}, source}, load_pipe, "load " + copy->source.buffer->name, true);
    }
    if (is_direct && gather != nullptr && !is_on_chip(gather->source.buffer)) {
      const Expr source = map_operands(value, [&](const Expr& operand) { return lower_to_memory(operand); });
      return emit_write(destination, source, load_pipe, "gather " + gather->source.buffer->name);
    }
    if (is_direct && value.as<Matmul>() != nullptr && get_buffer_scope(destination.buffer) == "accumulator")
      return emit_matmul(destination, *value.as<Matmul>());
    const bool is_single_instruction = value.as<Reduce>() != nullptr || value.as<Scan>() != nullptr ||
                                       value.as<Argsort>() != nullptr || value.as<Slice>() != nullptr ||
                                       value.as<Reshape>() != nullptr;
    emit_write(destination, is_single_instruction ? fuse_operands(value) : lower_elementwise(value), vector_pipe);
  }

  void lower_stmt(const Let& node, const Stmt& stmt) {
    const std::string scope = scopes_.get_scope(node.var);
    if (scope.empty()) return lower_scalars(stmt);
    const Buffer buffer = allocate_buffer(node.var.name(), node.var.dtype(), node.var.shape(), scope);
    write_on_chip(get_full_region(buffer), node.value);
    variable_buffers_[node.var.get()] = buffer;
  }

  void lower_stmt(const Assign& node, const Stmt& stmt) {
    if (!variable_buffers_.contains(node.var.get())) return lower_scalars(stmt);
    write_on_chip(get_full_region(variable_buffers_.at(node.var.get())), node.value);
  }

  void lower_stmt(const Allocate& node, const Stmt& stmt) {
    Allocate array = *lower_operands(stmt, &InstructionSelector::lower_parameter).as<Allocate>();
    std::tie(array.is_zeroed, array.scope) = std::pair(false, node.scope == "global" ? "global" : "vector");
    if (array.scope != "global") on_chip_buffers_[array.buffer.get()] = {array.scope, array.shape};
    out_->emplace_back(array, loc_);
    if (!node.is_zeroed) return;
    emit_write({array.buffer, make_full_slice(array.shape), loc_}, constant(array.buffer->dtype, 0),
               is_on_chip(array.buffer) ? vector_pipe : store_pipe, "fill");
  }

  void lower_stmt(const CopyOut& node, const Stmt& /*stmt*/) {
    const Expr value = node.value.is_tile() || is_on_chip(node.destination.buffer)
                           ? node.value
                           : splat(node.value, get_slice_shape(node.destination.strided_slice));
    CopyOut copy =
        *lower_operands(CopyOut{node.destination, node.offsets, index(0)}, &InstructionSelector::lower_parameter)
             .as<CopyOut>();
    if (node.destination.strided_slice.axes.empty())
      return lower_scalars(Stmt(
          Store{make_unchecked_access(copy.destination.buffer, copy.destination.strided_slice.origin), value}, loc_));
    if (is_on_chip(node.destination.buffer) && node.offsets.empty()) return write_on_chip(copy.destination, value);
    copy.value = is_on_chip(node.destination.buffer) || variable_buffers_.contains(value.get())
                     ? lower_elementwise(value)
                     : value;
    if (is_on_chip(node.destination.buffer)) return emit_instruction(copy, vector_pipe);
    const auto* source = copy.value.as<CopyIn>();
    if (source == nullptr || !is_whole_tile(source->source, source->offsets))
      copy.value =
          materialize_on_chip(value, node.destination.buffer->name + "_tile",
                              fuse_matmul_accumulator(value).as<Matmul>() != nullptr ? "accumulator" : "vector");
    emit_instruction(copy, store_pipe, "store " + node.destination.buffer->name, true);
  }

  static bool has_tile_operand(const Stmt& stmt) {
    bool has_tile_value = false;
    for_each_operand(stmt, [&](const Expr& operand) { has_tile_value |= operand.is_tile(); });
    return has_tile_value;
  }

  void lower_stmt(const Store& node, const Stmt& stmt) {
    if (!has_tile_operand(stmt)) return lower_scalars(stmt);
    if (is_on_chip(node.destination.buffer))
      return emit_instruction(lower_operands(stmt, &InstructionSelector::lower_elementwise)->kind, vector_pipe,
                              "scatter");
    emit_instruction(lower_operands(stmt, &InstructionSelector::lower_to_memory)->kind, store_pipe,
                     "scatter " + node.destination.buffer->name);
  }

  void lower_stmt(const Atomic& node, const Stmt& stmt) {
    if (!node.old_value.is_tile()) return lower_scalars(stmt);
    Atomic update = *lower_operands(stmt, &InstructionSelector::lower_to_memory).as<Atomic>();
    update.old_value = Var(node.old_value.name(), node.old_value.dtype(), node.old_value.shape());
    const Buffer buffer = variable_buffers_[node.old_value.get()] =
        allocate_buffer(node.old_value.name(), node.old_value.dtype(), node.old_value.shape());
    emit_instruction(
        If{boolean(true), {Stmt(update, loc_), Stmt(CopyOut{get_full_region(buffer), {}, update.old_value}, loc_)}, {}},
        is_on_chip(node.destination.buffer) ? vector_pipe : store_pipe, "atomic " + node.destination.buffer->name);
  }

  void lower_stmt(const OneOf<Assert, Print> auto& /*node*/, const Stmt& stmt) {
    if (!has_tile_operand(stmt)) return lower_scalars(stmt);
    const bool is_print = stmt.as<Print>() != nullptr;
    emit_instruction(lower_operands(stmt, &InstructionSelector::lower_elementwise)->kind,
                     is_print ? issue_pipe : vector_pipe, is_print ? "print" : "assert");
  }

  void lower_stmt(const OneOf<Alias, For, Loop, If, Jump, Evaluate, Invoke> auto& /*node*/, const Stmt& stmt) {
    lower_scalars(stmt);
  }

  Stmt lower_operands(const Stmt& stmt, Expr (InstructionSelector::*lower_operand)(const Expr&)) {
    return map_operands(stmt, [&](const Expr& operand) { return (this->*lower_operand)(operand); });
  }

  void lower_scalars(const Stmt& stmt) {
    const Stmt header = lower_operands(stmt, &InstructionSelector::lower_scalar);
    const Stmt lowered_stmt = map_blocks(header, [&](const Block& child_block) { return lower_block(child_block); });
    out_->push_back(lowered_stmt);
  }

  VariableScopes scopes_;
  StorageSet aliased_buffers_;
  const scratchpad::Machine& machine_;
  Selection& selection_;
  std::unordered_map<StorageId, Buffer> variable_buffers_;
  std::unordered_map<StorageId, OnChipBuffer> on_chip_buffers_;
  Block* out_ = nullptr;
  SourceLoc loc_;
};

}  // namespace

Block select_instructions(const Function& function, const scratchpad::Machine& machine, Selection& selection) {
  return InstructionSelector(function, machine, selection).lower_block(function.body);
}

}  // namespace kiln::npu
