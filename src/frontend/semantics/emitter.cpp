#include "frontend/semantics/emitter.h"

#include <algorithm>
#include <utility>

#include "frontend/semantics/hoist_value_checks.h"
#include "ir/build.h"
#include "ir/printer.h"
#include "ir/strided_slice.h"
#include "ir/traverse.h"
#include "support/stated_limits.h"

namespace kiln::frontend {
namespace {

using namespace ir;

bool writes_memory(const Stmt& stmt) {
  return stmt.as<Store>() != nullptr || stmt.as<CopyOut>() != nullptr || stmt.as<Atomic>() != nullptr ||
         stmt.as<Invoke>() != nullptr || (stmt.as<Assign>() != nullptr && stmt.as<Assign>()->var.is_tile());
}

Expr read_slice(const Buffer& buffer, const StridedSlice& strided_slice, const SourceLoc& loc) {
  if (strided_slice.axes.empty()) return make_expr(Load{Access{buffer, strided_slice.origin, {}, loc}, {}});
  return ir::read_region(Region{buffer, strided_slice, loc});
}

struct BodyFinalizer final : Rewriter {
  std::unordered_map<const ExprNode*, Buffer> buffers;
  Block shared_arrays;
  SourceLoc loc;

  [[nodiscard]] Buffer find_buffer(const Expr& tile) const {
    const auto it = buffers.find(tile.get());
    return it == buffers.end() ? nullptr : it->second;
  }

  void overwrite_tile(const Var& tile, const Expr& value, Block& out) {
    const Expr scalar = get_splat_value(value);
    out.emplace_back(
        CopyOut{{find_buffer(tile), make_full_slice(tile.shape()), loc}, {}, visit_expr(scalar ? scalar : value)}, loc);
  }

  /// Records a shared array. Dynamically sized arrays of the same dtype view the same memory, so they are merged.
  void add_shared_array(const Stmt& stmt) {
    const Allocate& array = *stmt.as<Allocate>();
    const auto existing_array = std::ranges::find_if(shared_arrays, [&](const Stmt& earlier_stmt) {
      const Allocate& other_array = *earlier_stmt.as<Allocate>();
      return !get_static_size(array.shape) && !get_static_size(other_array.shape) &&
             other_array.buffer->dtype == array.buffer->dtype;
    });
    existing_array == shared_arrays.end() ? shared_arrays.push_back(stmt)
                                          : add_replacement(array.buffer, existing_array->as<Allocate>()->buffer);
  }

  void visit_stmt(const Stmt& stmt, Block& out) override {
    loc = stmt->loc;
    if (stmt.as<Allocate>() != nullptr && stmt.as<Allocate>()->is_block_shared) {
      add_shared_array(stmt);
    } else if (const auto* let = stmt.as<Let>(); let != nullptr && find_buffer(let->var)) {
      const auto* fill_value = get_splat_value(let->value).as<Literal>();
      const bool is_zeroed = fill_value != nullptr && fill_value->value.bits == 0;
      out.emplace_back(Allocate{find_buffer(let->var), let->var.shape(), is_zeroed}, loc);
      if (!is_zeroed) overwrite_tile(let->var, let->value, out);
    } else if (const auto* assign = stmt.as<Assign>(); assign != nullptr && find_buffer(assign->var)) {
      overwrite_tile(assign->var, assign->value, out);
    } else {
      out.push_back(rebuild_node(stmt));
    }
  }

  Expr visit_expr(const Expr& expr) override {
    const auto* slice = expr.as<Slice>();
    if (const Buffer buffer = find_buffer(slice != nullptr ? slice->tile : expr)) {
      return read_slice(buffer, slice != nullptr ? slice->strided_slice : make_full_slice(expr.shape()), loc);
    }
    return rebuild_node(expr);
  }
};

}  // namespace

void Emitter::count_statement() {
  if (++statement_count_ <= limits::max_statements) return;
  throw_error("kernel-too-large", "the kernel has more than {} statements once calls are inlined and lists unrolled",
              limits::max_statements);
}

void Emitter::emit_stmt(StmtKind stmt) { block_.emplace_back(std::move(stmt), loc); }

Block Emitter::capture_block(const std::function<void()>& body) {
  Block outer_block = std::exchange(block_, {});
  body();
  return std::exchange(block_, std::move(outer_block));
}

Block& Emitter::emit_placeholder() {
  const auto placeholder_id = std::ssize(placeholders_);
  emit_stmt(Evaluate{index(placeholder_id)});
  return placeholders_[placeholder_id];
}

void Emitter::label_last_stmt(std::size_t checkpoint, const std::string& label) {
  if (block_.size() == checkpoint) return;
  SourceLoc labeled_loc = block_.back()->loc;
  labeled_loc.label = std::make_shared<const std::string>(label);
  block_.back() = Stmt(block_.back()->kind, std::move(labeled_loc));
}

void Emitter::snapshot_at_checkpoint(std::size_t checkpoint, Value& value) {
  const auto position = static_cast<std::ptrdiff_t>(checkpoint);
  if (checkpoint == block_.size() || !contains(Block(block_.begin() + position, block_.end()), writes_memory)) return;
  const std::function<void(Value&)> snapshot_value = [&](Value& item) {
    if (auto* list = std::get_if<List>(&item.kind)) std::ranges::for_each(list->items, snapshot_value);
    auto* data = std::get_if<NumericValue>(&item.kind);
    if (data == nullptr || !reads_memory(data->expr)) return;
    const Var snapshot("t", data->expr.dtype(), data->expr.shape());
    block_.insert(block_.begin() + position, Stmt(Let{snapshot, data->expr}, loc));
    data->expr = snapshot;
  };
  snapshot_value(value);
}

Expr Emitter::bind_to_variable(const Expr& value, const std::string& name) {
  if (value.as<Literal>() != nullptr || value.as<Variable>() != nullptr) return value;
  const Var var(name, value.dtype(), value.shape());
  if (is_nonnegative(value)) record_nonnegative(var);
  if (value.dtype() == DType::Int64 && !reads_memory(value)) index_definitions_.emplace(var.id(), value);
  emit_stmt(Let{var, value});
  return var;
}

Expr Emitter::inline_definitions(const Expr& expr, std::uint64_t first_id) const {
  // Each substitution may double the size of the result, so their number is limited.
  int remaining_substitutions = 256;
  const ExprMapper inline_variables = [&](const Expr& subexpr) {
    const auto* variable = subexpr.as<Variable>();
    if (variable == nullptr) return map_operands(subexpr, inline_variables);
    const auto it = index_definitions_.find(variable->id);
    const bool is_inlined = variable->id >= first_id && it != index_definitions_.end() && remaining_substitutions-- > 0;
    return is_inlined ? inline_variables(it->second) : subexpr;
  };
  return inline_variables(expr);
}

Expr Emitter::make_stable(const Expr& value, const std::string& name) {
  return value->node_count <= 7 && !reads_memory(value) ? value : bind_to_variable(value, name);
}

Value Emitter::bind_to_name(const Value& value, const std::string& name) {
  if (const auto* list = value.as<List>()) {
    List bound_list = *list;
    for (Value& item : bound_list.items) item = bind_to_name(item, name);
    return bound_list;
  }
  if (const auto* view = value.as<View>()) {
    if (const auto buffer = std::exchange(view->storage->unnamed_buffer, nullptr)) buffer->name = name;
    return View{view->storage, view->strided_slice, name};
  }
  if (const auto* message = value.as<Message>()) {
    Message bound_message = *message;
    for (Expr& operand : bound_message.values) operand = bind_to_variable(operand);
    return bound_message;
  }
  const auto* data = value.as<NumericValue>();
  if (data == nullptr) return value;
  if (!data->expr.is_tile())
    return NumericValue{bind_to_variable(data->expr, name), data->is_weak, data->wide_integer, data->exact_value};
  const Var tile(name, data->expr.dtype(), data->expr.shape());
  emit_stmt(Let{tile, data->expr});
  return make_view(tile);
}

void Emitter::emit_check(Assert assertion) {
  if (is_int(get_splat_value(assertion.condition), 1)) return;
  if (!is_int(assertion.condition, 0)) {
    emit_stmt(std::move(assertion));
    return;
  }
  std::string text = assertion.message.fragments[0];
  for (std::size_t i = 0; i < assertion.message.values.size(); ++i) {
    text += to_string(assertion.message.values[i]) + assertion.message.fragments[i + 1];
  }
  throw_error(assertion.kind, "{}", text);
}

void Emitter::check_tile_size(const Shape& shape) const {
  if (std::ssize(shape) > max_rank)
    throw_error("too-many-axes", "this tile has {} axes, and the limit is {}", shape.size(), max_rank);
  Shape static_extents = shape;
  std::erase_if(static_extents, [](const Expr& extent) { return as_int(extent) <= 0; });
  if (get_static_size(static_extents) > limits::max_tile_elements) {
    throw_error("tile-too-large", "a tile of shape {} exceeds the limit of {} elements; loop over smaller tiles",
                to_string(shape), limits::max_tile_elements);
  }
}

void Emitter::record_nonnegative(const Expr& extent) { nonnegative_exprs_.emplace(extent.get(), extent); }

bool Emitter::is_nonnegative(const Expr& value) const {
  if (value.dtype() != DType::Int64 || value.is_tile()) return false;
  if (as_int(value) >= 0 || value.as<LaunchIndex>() != nullptr || nonnegative_exprs_.contains(value.get())) return true;
  const auto* node = value.as<Apply>();
  if (node == nullptr) return false;
  const auto is_operand_nonnegative = [&](const Expr& operand) { return is_nonnegative(operand); };
  // Sums and products are excluded because they can overflow.
  if (node->op == Op::Min || node->op == Op::FloorDiv)
    return std::ranges::all_of(node->operands, is_operand_nonnegative);
  return node->op == Op::Max && std::ranges::any_of(node->operands, is_operand_nonnegative);
}

View Emitter::make_view(const Var& tile) {
  Storage storage{.name = tile.name(), .shape = tile.shape(), .tile = tile};
  return {std::make_shared<Storage>(std::move(storage)), make_full_slice(tile.shape()), tile.name()};
}

View Emitter::make_view(const Buffer& buffer, const Shape& shape) {
  Storage storage{.name = buffer->name, .shape = shape, .buffer = buffer};
  return {std::make_shared<Storage>(std::move(storage)), make_full_slice(shape), buffer->name};
}

View Emitter::make_argument_view(const Buffer& buffer, const Shape& shape) {
  if (!buffer->base) alias_facts_.arguments.push_back(buffer);
  View view = make_view(buffer, shape);
  view.storage->is_argument = true;
  return view;
}

View Emitter::allocate_tensor(const std::string& name, DType dtype, const Shape& shape, bool is_zeroed,
                              const std::string& scope) {
  check_tile_size(shape);
  const Buffer buffer = make_buffer(name, dtype);
  emit_stmt(Allocate{.buffer = buffer, .shape = shape, .is_zeroed = is_zeroed, .scope = scope});
  return make_view(buffer, shape);
}

Var Emitter::bind_reference(const Expr& tile, const Value& source, const std::string& name, bool is_temporary) {
  CopiedReference reference{.variable = Var(name, tile.dtype(), tile.shape()), .is_temporary = is_temporary};
  if (const auto* view = source.as<View>())
    reference.source =
        view->storage->tile ? StorageId(view->storage->tile.get()) : get_root_buffer(view->storage->buffer);
  emit_stmt(Let{reference.variable, tile});
  return alias_facts_.references.emplace(reference.variable.get(), reference).first->second.variable;
}

void Emitter::check_writable(const View& view) const {
  const Storage& storage = *view.storage;
  if (!storage.read_only_reason.empty())
    throw_error("not-writable", "cannot write to `{}`: {}", view.name, storage.read_only_reason);
  if (has_broadcast_axis(view.strided_slice))
    throw_error("not-writable", "cannot write to `{}`: it is a broadcast", view.name);
}

const Buffer& Emitter::get_buffer(const View& view, bool is_write) {
  if (is_write) check_writable(view);
  Storage& storage = *view.storage;
  if (!storage.buffer) {
    storage.buffer = make_buffer(storage.name, storage.tile.dtype());
    tiles_in_memory_.push_back(view.storage);
    alias_facts_.tile_by_buffer[storage.buffer.get()] = storage.tile;
  }
  return storage.buffer;
}

Expr Emitter::read_view(const View& view) {
  if (view.storage->buffer) return read_slice(view.storage->buffer, view.strided_slice, loc);
  return make_expr(Slice{view.storage->tile, view.strided_slice});
}

void Emitter::write_view(const View& view, const Expr& value) {
  const Storage& storage = *view.storage;
  if (!storage.buffer && is_full_slice(view.strided_slice, storage.shape)) {
    check_writable(view);
    emit_stmt(Assign{storage.tile, value.is_tile() ? value : splat(value, storage.shape)});
  } else if (view.strided_slice.axes.empty()) {
    emit_stmt(Store{Access{get_buffer(view, true), view.strided_slice.origin, {}, loc}, value});
  } else {
    emit_stmt(CopyOut{Region{get_buffer(view, true), view.strided_slice, loc}, {}, value});
  }
}

void Emitter::emit_result(const NumericValue& value) {
  const DType dtype = value.expr.dtype();
  const auto get_width_key = [](DType candidate) { return std::pair(is_float(candidate), get_dtype_size(candidate)); };
  if (!result_buffer || get_width_key(dtype) > get_width_key(result_buffer->dtype))
    result_buffer = make_buffer("result", dtype);
  results_.emplace_back(&emit_placeholder(), value.expr);
}

Block Emitter::fill_placeholders(const Block& block) const {
  Block filled_block;
  for (const Stmt& stmt : block) {
    if (const auto* marker = stmt.as<Evaluate>()) {
      append_block(filled_block, placeholders_.at(as_int(marker->call).value_or(0)));
    } else {
      filled_block.push_back(
          map_blocks(stmt, [&](const Block& nested_block) { return fill_placeholders(nested_block); }));
    }
  }
  return filled_block;
}

Block Emitter::finalize_body() {
  for (const auto& [placeholder_block, value] : results_)
    placeholder_block->emplace_back(Store{make_unchecked_access(result_buffer, {}), cast(result_buffer->dtype, value)},
                                    loc);
  block_ = fill_placeholders(block_);
  for (const auto& [written_index, copied_index] : check_aliases(block_, alias_facts_))
    disjoint_arguments.emplace_back(alias_facts_.arguments[written_index], alias_facts_.arguments[copied_index]);
  BodyFinalizer finalizer;
  for (const auto& storage : tiles_in_memory_) finalizer.buffers[storage->tile.get()] = storage->buffer;
  const Block body = hoist_value_checks(finalizer.visit_block(block_));
  append_block(finalizer.shared_arrays, body);
  return finalizer.shared_arrays;
}

}  // namespace kiln::frontend
