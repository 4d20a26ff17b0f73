#include "schedule/context.h"

#include <algorithm>

namespace kiln::schedule {
namespace {

using namespace ir;

class BlockEditor final : public Walker {
 public:
  using Walker::Walker;

  const std::function<bool(const Stmt&)>* is_target = nullptr;
  const std::function<Block(Context&, const Block&)>* transform = nullptr;

  Block visit_block(const Block& stmts) override {
    const Block* outer_block = std::exchange(current_block_, &stmts);
    Block out = Walker::visit_block(stmts);
    current_block_ = outer_block;
    should_skip_remainder_ = false;
    return out;
  }

 private:
  void transform_stmt(const Stmt& stmt, Block& out) override {
    if (should_skip_remainder_) return;
    if (is_done_) {
      out.push_back(stmt);
    } else if ((*is_target)(stmt)) {
      is_done_ = should_skip_remainder_ = true;
      append_block(out, (*transform)(context, Block(current_block_->begin() + (&stmt - current_block_->data()),
                                                    current_block_->end())));
    } else {
      out.push_back(visit_children(stmt));
    }
  }

  const Block* current_block_ = nullptr;
  bool is_done_ = false, should_skip_remainder_ = false;
};

}  // namespace

std::optional<int> Context::get_contiguous_axis(const Buffer& buffer, std::size_t rank) const {
  for (const Param& param : function.params) {
    if (param.as_array() != nullptr && param.as_array()->buffer == buffer) return param.as_array()->contiguous_axis;
  }
  return static_cast<int>(rank) - 1;
}

void Context::record_shape(const Stmt& stmt) {
  if (const auto [buffer, shape] = get_declared_buffer(stmt); buffer) shapes[buffer] = *shape;
}

Walker::Walker(const Function& function) : RangeRewriter(function), context{function, ranges} {
  // Primitives move code across assertions, so no proof may rely on one.
  trusts_checks = false;
  for (const Param& param : function.params) {
    if (const auto* array = param.as_array()) context.shapes[array->buffer] = array->shape;
  }
}

Walker::Walker(const Context& outer_context, const Block& code)
    : RangeRewriter(outer_context.ranges, code), context(outer_context) {
  trusts_checks = false;
}

void Walker::visit_stmt(const Stmt& stmt, Block& out) {
  context.record_shape(stmt);
  transform_stmt(stmt, out);
}

Stmt Walker::visit_children(const Stmt& stmt) {
  const auto* loop = stmt.as<For>();
  if (loop != nullptr) context.loops.push_back(loop);
  Stmt result = rebuild_node(stmt);
  if (loop != nullptr) context.loops.pop_back();
  return result;
}

Block edit_block(const Context& outer_context, const Block& code, const std::function<bool(const Stmt&)>& is_target,
                 const std::function<Block(Context&, const Block&)>& transform) {
  BlockEditor editor(outer_context, code);
  editor.is_target = &is_target;
  editor.transform = &transform;
  return editor.visit_block(code);
}

void reject(const SourceLoc& loc, std::string_view action, std::string_view reason) {
  throw_error<ScheduleError>(loc, "inapplicable-step", "cannot {}: {}", action, reason);
}

void reject(const SourceLoc& loc, std::string_view action, const analysis::Dependence& conflict) {
  const std::string message =
      fmt::format("cannot {}: {}", action,
                  conflict.is_certain ? "it is illegal, since it would reverse the order of these two accesses"
                                      : "it is unproved, since these two accesses could not be proved to be disjoint");
  throw ScheduleError(
      {conflict.is_certain ? "illegal-step" : "unproved-step", make_remark(loc, message), conflict.make_remarks()});
}

}  // namespace kiln::schedule
