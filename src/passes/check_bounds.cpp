// Turns the implicit bounds check of each access into an assertion, unless range analysis proves it in bounds.
//   y[i] = x[k]   =>   assert 0 <= k < x.shape[0]; y[i] = x[k]
// A region is checked along the axes that have a fixed index. Tile accesses keep their implicit check until they are
// scalar, so the pass runs once before tiles are lowered and once after.
#include "passes/check_bounds.h"

#include <algorithm>
#include <utility>

#include "analysis/ranges.h"
#include "ir/build.h"
#include "ir/operands.h"
#include "ir/strided_slice.h"

namespace kiln::passes {
namespace {

using namespace ir;

class BoundsCheckInserter final : public analysis::RangeRewriter {
 public:
  explicit BoundsCheckInserter(const Function& function) : RangeRewriter(function) {
    for (const Param& param : function.params) {
      if (const auto* array = param.as_array()) shapes_[array->buffer] = array->shape;
    }
  }

  void visit_stmt(const Stmt& stmt, Block& out) override {
    if (const auto [buffer, shape] = get_declared_buffer(stmt); buffer) shapes_[buffer] = *shape;
    Block* outer_block = std::exchange(out_, &out);
    const Stmt result = rebuild_node(stmt);
    check_regions(result->kind);
    out.push_back(result);
    out_ = outer_block;
  }

  Expr visit_expr(const Expr& expr) override {
    const Expr result = rebuild_node(expr);
    check_regions(result->kind);
    return result;
  }

  void visit_access(Access& access) override {
    if (!access.is_checked || (access.mask && access.mask.is_tile()) ||
        std::ranges::any_of(access.indices, &Expr::is_tile))
      return;
    if (access.mask) access.mask = bind_if_load(access.mask, "mask");
    for (int axis = 0; axis < std::ssize(access.indices); ++axis) {
      access.indices[axis] = bind_if_load(access.indices[axis], "index");
      if (access.needs_check(axis)) emit_check(access.buffer, axis, access.indices[axis], access.mask, access.loc);
    }
    access.is_checked = false;
    access.proved_axis_mask = UINT8_MAX;
  }

 private:
  /// Binds `value` to a variable if it reads memory, so that the check and the access share one load.
  Expr bind_if_load(const Expr& value, const std::string& name) {
    if (!reads_memory(value)) return value;
    const Var var(name, value.dtype());
    out_->emplace_back(Let{var, value});
    ranges.define_var(var, value);
    return var;
  }

  template <class Kind>
  void check_regions(const Kind& kind) {
    for_each_field<Region>(kind, [&](const Region& region) {
      for (int axis = 0; axis < std::ssize(region.strided_slice.origin); ++axis) {
        if (!has_source_axis(region.strided_slice, axis))
          emit_check(region.buffer, axis, region.strided_slice.origin[axis], {}, region.loc);
      }
    });
  }

  void emit_check(const Buffer& buffer, int axis, const Expr& subscript, const Expr& mask, const SourceLoc& loc) {
    Assert assertion = make_bounds_check(subscript, shapes_.at(buffer)[axis], mask, buffer->name, axis);
    const std::size_t checkpoint = ranges.get_checkpoint();
    if (mask) ranges.assume_condition(mask);
    const bool is_proved =
        ranges.can_prove(make_bounds_check(subscript, shapes_.at(buffer)[axis], {}, "", axis).condition);
    ranges.restore_checkpoint(checkpoint);
    if (is_proved) return;
    ranges.assume_condition(assertion.condition);
    out_->emplace_back(std::move(assertion), loc);
  }

  std::unordered_map<Buffer, Shape> shapes_;
  Block* out_ = nullptr;
};

}  // namespace

Block check_bounds(const Function& function) { return BoundsCheckInserter(function).visit_block(function.body); }

}  // namespace kiln::passes
