#include "ir/verifier.h"

#include <unordered_map>
#include <unordered_set>

#include "ir/build.h"
#include "ir/operands.h"
#include "ir/printer.h"
#include "ir/traverse.h"
#include "support/overloaded.h"

namespace kiln::ir {
namespace {

class Verifier {
 public:
  explicit Verifier(std::string_view pass_name) : pass_name_(pass_name) {}

  void check_function(const Function& function) {
    for (const Param& param : function.params) {
      if (const auto* scalar = param.as_scalar()) visible_ids_.insert(scalar->var.get());
      if (const auto* array = param.as_array()) {
        for (const Expr& extent : array->shape) visible_ids_.insert(extent.get());
        for (const Expr& stride : array->strides) visible_ids_.insert(stride.get());
        visible_ids_.insert(array->buffer.get());
        ranks_[array->buffer.get()] = function.is_flattened ? 1 : array->shape.size();
      }
    }
    visible_ids_.insert(function.result_buffer.get());
    check_block(function.body);
  }

 private:
  void check_condition(bool condition, std::string_view message, const Expr& node) const {
    if (!condition) throw_internal_error(fmt::format("after {}, `{}` {}", pass_name_, to_string(node), message));
  }

  void check_condition(bool condition, std::string_view message, const Buffer& node) const {
    if (!condition) throw_internal_error(fmt::format("after {}, buffer `{}` {}", pass_name_, node->name, message));
  }

  void require_index(const Expr& expr) const {
    check_condition(expr.dtype() == DType::Int64 && !expr.is_tile(), "is not an int64 scalar", expr);
  }

  void require_type(const Expr& value, DType dtype, const Shape& shape) const {
    check_condition(value.dtype() == dtype, "does not have the dtype that its use requires", value);
    check_condition(value.shape().size() == shape.size(), "does not have the rank that its use requires", value);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const auto [actual_extent, expected_extent] = std::pair(as_int(value.shape()[axis]), as_int(shape[axis]));
      check_condition(!actual_extent || !expected_extent || actual_extent == expected_extent,
                      "does not have the shape that its use requires", value);
    }
  }

  template <class Kind>
  void check_operands(const Kind& kind) {
    for_each_field<Expr>(kind, [&](const Expr& operand) { check_expr(operand); });
    for_each_field<Buffer>(kind, [&](const Buffer& buffer) {
      check_condition(visible_ids_.contains(buffer.get()), "is out of scope", buffer);
    });
    for_each_field<Access>(kind, [&](const Access& access) {
      check_condition(access.indices.size() == ranks_[access.buffer.get()],
                      "has an access whose index count differs from its rank", access.buffer);
      for (const Expr& index_expr : access.indices)
        check_condition(index_expr.dtype() == DType::Int64, "is not int64", index_expr);
      if (access.mask) check_condition(access.mask.dtype() == DType::Bool, "is not bool", access.mask);
    });
    for_each_field<Region>(kind, [&](const Region& region) {
      check_condition(region.strided_slice.origin.size() == ranks_[region.buffer.get()],
                      "has a slice whose origin differs from it in rank", region.buffer);
      for_each_field<Expr>(region.strided_slice, [&](const Expr& index_expr) { require_index(index_expr); });
    });
  }

  void check_expr(const Expr& expr) {
    if (expr.as<Variable>() != nullptr) check_condition(visible_ids_.contains(expr.get()), "is out of scope", expr);
    for (const Expr& extent : expr.shape()) require_index(extent);
    check_operands(expr->kind);
    if (const auto* node = expr.as<Apply>()) {
      for (const Expr& operand : node->operands) {
        if (operand.is_tile()) require_type(operand, operand.dtype(), expr.shape());
      }
    }
  }

  void check_types(const Stmt& stmt) const {
    match(
        stmt->kind,
        [&](const OneOf<Let, Assign> auto& node) { require_type(node.value, node.var.dtype(), node.var.shape()); },
        [&](const OneOf<Store, CopyOut, Atomic> auto& node) {
          require_type(node.value, node.destination.buffer->dtype, node.value.shape());
        },
        [&](const For& node) {
          for (const Expr& bound : {node.begin, node.end, node.step}) require_index(bound);
        },
        [&](const If& node) { require_type(node.condition, DType::Bool, {}); },
        [&](const Assert& node) { require_type(node.condition, DType::Bool, node.condition.shape()); },
        [&](Jump jump) {
          if (jump != Jump::Return && loop_depth_ == 0)
            throw_internal_error(fmt::format("after {}, a jump is outside any loop", pass_name_));
        },
        [](const OneOf<Allocate, Alias, Loop, Print, Evaluate, Invoke> auto&) {});
  }

  void check_block(const Block& stmts) {
    std::vector<const void*> declared_ids;
    for (const Stmt& stmt : stmts) {
      check_operands(stmt->kind);
      check_types(stmt);
      if (const auto* assign = stmt.as<Assign>()) check_expr(assign->var);
      if (const auto [buffer, shape] = get_declared_buffer(stmt); buffer) {
        check_condition(visible_ids_.insert(buffer.get()).second, "is declared twice", buffer);
        ranks_[buffer.get()] = shape->size();
        declared_ids.push_back(buffer.get());
      }
      const Var* var = get_declared_var(stmt);
      if (var != nullptr) {
        check_condition(visible_ids_.insert(var->get()).second, "is declared twice", *var);
        declared_ids.push_back(var->get());
      }
      const int depth_increment = stmt.as<If>() == nullptr ? 1 : 0;
      loop_depth_ += depth_increment;
      for_each_block(stmt, [&](const Block& nested_block) { check_block(nested_block); });
      loop_depth_ -= depth_increment;
      if (stmt.as<For>() != nullptr) visible_ids_.erase(stmt.as<For>()->index.get());
    }
    for (const void* storage_id : declared_ids) visible_ids_.erase(storage_id);
  }

  std::string_view pass_name_;
  std::unordered_set<const void*> visible_ids_;
  std::unordered_map<const BufferNode*, std::size_t> ranks_;
  int loop_depth_ = 0;
};

}  // namespace

void verify_function(const Function& function, std::string_view pass_name) {
  Verifier(pass_name).check_function(function);
}

}  // namespace kiln::ir
