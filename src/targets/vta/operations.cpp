// The ALU works in place and cannot copy, so an expression becomes a chain of updates to its target:
//   r[i] = min(c[i] >> 8, 127)   =>   r[i] = 0; r[i] += c[i]; r[i] = r[i] >> 8; r[i] = min(r[i], 127)
#include "targets/vta/operations.h"

#include <bit>
#include <utility>

#include "ir/build.h"
#include "ir/printer.h"
#include "ir/traverse.h"
#include "targets/vta/isa.h"

namespace kiln::vta {
namespace {

using namespace ir;
using scratchpad::global_memory;
using Kind = Operation::Kind;

bool is_same_element(const Access& a, const Access& b) {
  return a.buffer == b.buffer && are_identical(a.indices, b.indices);
}

Expr strip_cast(const Expr& value) {
  return as_op(value, Op::Cast) != nullptr ? value.as<Apply>()->operands[0] : value;
}

std::optional<std::pair<Access, Access>> match_gemm_operands(const Expr& value, const BufferScopes& scopes) {
  const Apply* multiplication = as_op(value, Op::Mul);
  for (std::size_t operand_index = 0; multiplication != nullptr && operand_index < 2; ++operand_index) {
    const Access* input = scopes.match_load(inp_memory, strip_cast(multiplication->operands[operand_index]));
    const Access* weight = scopes.match_load(wgt_memory, strip_cast(multiplication->operands[1 - operand_index]));
    if (input != nullptr && weight != nullptr && !input->mask && !weight->mask && value.dtype() == DType::Int32)
      return std::pair(*input, *weight);
  }
  return std::nullopt;
}

class OperationSplitter final : public Rewriter {
 public:
  explicit OperationSplitter(const Function& function) : scopes_(function.body) {}

  Block visit_block(const Block& stmts) override {
    Block out;
    for (const Stmt& new_stmt : Rewriter::visit_block(stmts)) {
      out.push_back(new_stmt);
      const auto* array = new_stmt.as<Allocate>();
      for (const Buffer& temporary : array != nullptr ? temporaries_[array->buffer] : std::vector<Buffer>())
        out.emplace_back(Allocate{.buffer = temporary, .shape = array->shape, .is_zeroed = false, .scope = "acc"},
                         new_stmt->loc);
    }
    return out;
  }

  void visit_stmt(const Stmt& stmt, Block& out) override {
    std::tie(out_, loc_) = std::pair(&out, stmt->loc);
    if (const auto* array = stmt.as<Allocate>()) return lower_allocation(*array);
    if (const auto* store = stmt.as<ir::Store>()) return split_statement(*store);
    const auto* loop = stmt.as<For>();
    const std::string outer_pragma =
        std::exchange(pragma_, loop != nullptr && !loop->pragma.empty() ? loop->pragma : pragma_);
    out.push_back(rebuild_node(stmt));
    pragma_ = outer_pragma;
  }

 private:
  template <class... Values>
  [[noreturn]] void reject(fmt::format_string<Values...> format, Values&&... values) const {
    throw_error(loc_, "unsupported-operation", format, std::forward<Values>(values)...);
  }

  void lower_allocation(Allocate array) {
    const int memory_index = scopes_.get_memory(array.buffer);
    const DType dtype = memory_index == acc_memory ? DType::Int32 : DType::Int8;
    if (memory_index != global_memory && array.buffer->dtype != dtype)
      reject(R"(VTA's "{}" holds {}, but `{}` is {})", array.scope, dtype, array.buffer->name, array.buffer->dtype);
    array.scope = get_machine().memories[memory_index].name;
    const bool is_zeroed = std::exchange(array.is_zeroed, false);
    out_->emplace_back(array, loc_);
    if (!is_zeroed) return;
    if (memory_index == global_memory)
      reject(
          R"(`{}` is zero-initialized in DRAM, which VTA cannot fill; give it the scope "acc", or write all of it first)",
          array.buffer->name);
    std::vector<Var> indices;
    for (std::size_t axis = 0; axis < array.shape.size(); ++axis) indices.emplace_back("i", DType::Int64);
    Stmt fill(ir::Store{make_unchecked_access(array.buffer, {indices.begin(), indices.end()}), constant(dtype, 0)},
              loc_);
    for (auto axis = std::ssize(indices); axis-- > 0;)
      fill = Stmt(make_range_loop(indices[axis], array.shape[axis], {fill}, LoopKind::Serial), loc_);
    out_->push_back(fill);
  }

  void check_pragma(bool is_compatible, std::string_view expected_pragma) const {
    if (!pragma_.empty() && !is_compatible)
      reject(R"(this statement is under the pragma "{}", but it needs "{}")", pragma_, expected_pragma);
  }

  void split_statement(const ir::Store& store) {
    const int memory_index = scopes_.get_memory(store.destination.buffer);
    const std::string& name = store.destination.buffer->name;
    if (memory_index == global_memory) return lower_dram_store(store);
    const Apply* select_op = as_op(store.value, Op::Select);
    const bool is_padding_select =
        select_op != nullptr && !reads_memory(select_op->operands[0]) && is_int(select_op->operands[2], 0);
    const Expr& source = is_padding_select ? select_op->operands[1] : store.value;
    if (const Access* source_access = scopes_.match_load(global_memory, source)) {
      check_pragma(pragma_ == "dma_copy", "dma_copy");
      if (source_access->mask && !is_int(source.as<ir::Load>()->masked_value, 0))
        reject("VTA pads only with zeros, but `{}` is padded with {}", name,
               to_string(source.as<ir::Load>()->masked_value));
      ir::Load load{*source_access};
      if (is_padding_select) load.source.mask = conjoin_optional(select_op->operands[0], source_access->mask);
      if (load.source.mask) load.masked_value = constant(source.dtype(), 0);
      return void(out_->emplace_back(ir::Store{store.destination, make_expr(load)}, loc_));
    }
    if (scopes_.match_load(global_memory, strip_cast(source)) != nullptr)
      reject("VTA's loads cannot convert, so `{}` cannot be loaded from {}", name, strip_cast(source).dtype());
    if (memory_index != acc_memory) {
      if (!is_int(store.value, 0))
        reject(R"(VTA computes only in "acc"; `{}` can only be a copy of a tensor in DRAM)", name);
      return void(out_->emplace_back(store, loc_));
    }
    const bool has_gemm =
        contains(store.value, [&](const Expr& subexpr) { return match_gemm_operands(subexpr, scopes_).has_value(); });
    if (reads_memory(store.value))
      check_pragma(pragma_ == "gemm" || (pragma_ == "alu" && !has_gemm), has_gemm ? "gemm" : "alu");
    used_temporary_count_ = 0;
    emit_computation(store.destination, store.value);
  }

  void lower_dram_store(const ir::Store& store) {
    const std::string& name = store.destination.buffer->name;
    const Access* source_access = scopes_.match_load(acc_memory, strip_cast(store.value));
    if (source_access == nullptr || source_access->mask)
      reject(
          R"(`{}` is in DRAM, where VTA only stores a tensor of the scope "acc" as int8; compute it in such a tensor, with `set_scope`)",
          name);
    const DType dtype = store.destination.buffer->dtype;
    if (dtype != DType::Int8 && dtype != DType::UInt8)
      reject("VTA stores only the low 8 bits of each lane, but `{}` is {}", name, dtype);
    check_pragma(pragma_ == "dma_copy", "dma_copy");
    out_->emplace_back(store, loc_);
  }

  /// Returns `value` as an equivalent operation that the ALU supports.
  [[nodiscard]] Apply as_alu(const Expr& value) const {
    if (const auto* load = value.as<ir::Load>()) {
      if (load->source.mask)
        reject("VTA pads only as it loads from DRAM, not when it computes with `{}`", load->source.buffer->name);
      reject(R"(`{}` is not in "acc", so VTA's ALU cannot read it; copy it to a tensor of that scope)",
             load->source.buffer->name);
    }
    Apply node = *value.as<Apply>();
    std::vector<Expr>& operands = node.operands;
    if (node.op == Op::Mul && as_int(operands[0])) std::swap(operands[0], operands[1]);
    const auto factor = static_cast<std::uint64_t>(std::max<std::int64_t>(as_int(operands.back()).value_or(0), 0));
    if ((node.op == Op::Mul || node.op == Op::FloorDiv) && std::has_single_bit(factor))
      return {node.op == Op::Mul ? Op::ShiftLeft : Op::ShiftRight,
              {operands[0], constant(DType::Int32, std::countr_zero(factor))}};
    const bool has_immediate = !reads_memory(operands.back());
    if (node.op == Op::Sub && has_immediate) return {Op::Add, {operands[0], apply(Op::Neg, {operands[1]})}};
    if (node.op == Op::Add || node.op == Op::Min || node.op == Op::Max || node.op == Op::ShiftRight ||
        (node.op == Op::ShiftLeft && has_immediate))
      return node;
    reject(
        R"(VTA has no `{}` for these operands: it supports add, minimum, maximum, shifts, and products of "inp" and "wgt" as int32)",
        get_op_info(node.op).name);
  }

  [[nodiscard]] bool is_operand(const Expr& value, Op op) const {
    const Access* tensor = scopes_.match_load(acc_memory, value);
    if (tensor != nullptr) return !tensor->mask;
    if (op == Op::Add && match_gemm_operands(value, scopes_)) return true;
    const std::int64_t constant_value = as_int(value).value_or(0);
    return !reads_memory(value) &&
           (op == Op::ShiftLeft || op == Op::ShiftRight || constant_value == static_cast<std::int16_t>(constant_value));
  }

  Access allocate_temporary(Access access) {
    const Buffer owner =
        temporary_owners_.contains(access.buffer) ? temporary_owners_.at(access.buffer) : access.buffer;
    std::vector<Buffer>& temporaries = temporaries_[owner];
    while (used_temporary_count_ >= temporaries.size())
      temporary_owners_.emplace(temporaries.emplace_back(make_buffer(owner->name + "_operand", DType::Int32)), owner);
    access.buffer = temporaries[used_temporary_count_++];
    scopes_.set_memory(access.buffer, acc_memory);
    return access;
  }

  void emit_computation(const Access& destination, const Expr& value) {
    Access unmasked_target = destination;
    unmasked_target.mask = {};
    const Expr target_value = make_expr(ir::Load{unmasked_target, {}});
    const auto reads_target = [&](const Expr& expr) {
      return contains(expr, [&](const Expr& subexpr) {
        return subexpr.as<ir::Load>() != nullptr && subexpr.as<ir::Load>()->source.buffer == destination.buffer;
      });
    };
    const auto emit_store = [&](const Access& target, const Expr& result) {
      out_->emplace_back(ir::Store{target, result}, loc_);
    };
    const auto is_target_value = [&](const Expr& expr) {
      return expr.as<ir::Load>() != nullptr && !expr.as<ir::Load>()->source.mask &&
             is_same_element(expr.as<ir::Load>()->source, destination);
    };
    const auto compute_in_temporary = [&](const Expr& expr) {
      Access temporary = allocate_temporary(destination);
      emit_computation(temporary, expr);
      temporary.mask = {};
      return make_expr(ir::Load{temporary, {}});
    };
    if (is_target_value(value)) return;
    if (!reads_memory(value)) return emit_store(destination, value);
    if (is_operand(value, Op::Add)) {
      // Another access to the target buffer may alias this element.
      const Expr source = reads_target(value) ? compute_in_temporary(value) : value;
      emit_store(destination, constant(DType::Int32, 0));
      return emit_store(destination, target_value + source);
    }
    const Apply node = as_alu(value);
    auto [a, b] = std::pair(node.operands[0], node.operands[1]);
    const bool is_commutative = node.op != Op::ShiftLeft && node.op != Op::ShiftRight;
    if (is_commutative && !reads_target(a) &&
        (reads_target(b) || !reads_memory(a) || (is_operand(a, node.op) && !is_operand(b, node.op))))
      std::swap(a, b);
    // The terms of a sum are added to the target one by one, which needs no temporary.
    if (const Apply* sum = as_op(b, Op::Add);
        sum != nullptr && node.op == Op::Add && is_target_value(a) && !reads_target(b)) {
      emit_computation(destination, target_value + sum->operands[0]);
      return emit_computation(destination, target_value + sum->operands[1]);
    }
    const std::size_t saved_temporary_count = used_temporary_count_;
    if (!is_operand(b, node.op) || (reads_target(b) && !is_target_value(a))) b = compute_in_temporary(b);
    emit_computation(destination, a);
    used_temporary_count_ = saved_temporary_count;
    const Expr result = apply(node.op, {target_value, b});
    if (!is_target_value(result)) emit_store(destination, result);
  }

  BufferScopes scopes_;
  std::unordered_map<Buffer, std::vector<Buffer>> temporaries_;
  std::unordered_map<Buffer, Buffer> temporary_owners_;
  std::size_t used_temporary_count_ = 0;
  std::string pragma_;
  Block* out_ = nullptr;
  SourceLoc loc_;
};

}  // namespace

BufferScopes::BufferScopes(const Block& body) {
  walk_preorder(body, [&](const Stmt& stmt) {
    const auto* array = stmt.as<Allocate>();
    const int memory_index = array != nullptr ? get_machine().find_memory(array->scope) : global_memory;
    if (memory_index != global_memory && memory_index <= acc_memory) memories_[array->buffer.get()] = memory_index;
  });
}

int BufferScopes::get_memory(const Buffer& buffer) const {
  const auto it = memories_.find(get_root_buffer(buffer));
  return it != memories_.end() ? it->second : global_memory;
}

const Access* BufferScopes::match_load(int memory_index, const Expr& expr) const {
  const auto* load = expr.as<ir::Load>();
  return load != nullptr && get_memory(load->source.buffer) == memory_index ? &load->source : nullptr;
}

Operation classify_store(const ir::Store& store, const BufferScopes& scopes) {
  const int memory_index = scopes.get_memory(store.destination.buffer);
  const Expr& value = store.value;
  if (memory_index == global_memory) return {Kind::Store, store.destination, strip_cast(value).as<ir::Load>()->source};
  if (const auto* load = value.as<ir::Load>()) return {Kind::Load, store.destination, load->source};
  if (!reads_memory(value))
    return {
        .kind = memory_index == acc_memory ? Kind::Fill : Kind::Load, .target = store.destination, .immediate = value};
  const Apply& node = *value.as<Apply>();
  const Access* first_operand = scopes.match_load(acc_memory, node.operands[0]);
  const Expr& operand =
      node.operands[first_operand != nullptr && is_same_element(*first_operand, store.destination) ? 1 : 0];
  if (const auto gemm_operands = match_gemm_operands(operand, scopes))
    return {Kind::Gemm, store.destination, gemm_operands->first, gemm_operands->second};
  if (const auto* load = operand.as<ir::Load>()) return {Kind::Alu, store.destination, load->source, {}, node.op};
  return {Kind::Alu, store.destination, {}, {}, node.op, operand};
}

Block split_operations(const Function& function) { return OperationSplitter(function).visit_block(function.body); }

}  // namespace kiln::vta
