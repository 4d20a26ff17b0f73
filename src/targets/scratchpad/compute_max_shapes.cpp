#include "targets/scratchpad/compute_max_shapes.h"

#include <algorithm>

#include "analysis/ranges.h"
#include "ir/build.h"
#include "passes/simplify.h"
#include "targets/launch_sizes.h"

namespace kiln::scratchpad {
namespace {

using namespace ir;
using analysis::LinearForm, analysis::to_linear_form;

constexpr WideInt unbounded_extent = INT64_MAX;

class MaxShapeFinder final : public analysis::RangeRewriter {
 public:
  MaxShapeFinder(const Function& function, targets::LaunchSizeSubstituter& sizes, bool is_optimistic)
      : RangeRewriter(function),
        sizes_(sizes),
        is_optimistic_(is_optimistic),
        assigned_variables_(compute_effects(function.body).writes) {}

  void visit_stmt(const Stmt& stmt, Block& out) override {
    out.push_back(rebuild_node(stmt));
    const auto* let = out.back().as<Let>();
    if (let != nullptr && !assigned_variables_.contains(let->var.get())) definitions_[let->var.get()] = let->value;
    const auto* array = out.back().as<Allocate>();
    if (array == nullptr) return;
    auto& shape = shapes[array->buffer.get()];
    for (const Expr& extent : array->shape) {
      const Expr bound = ranges.find_bound(extent, analysis::BoundSide::Upper, [](const Expr& leaf) {
        return leaf.as<LaunchIndex>() != nullptr && !leaf.as<LaunchIndex>()->is_position();
      });
      budget_ = 2000;
      const WideInt max_extent =
          std::min({WideInt{as_int(bound ? sizes_.visit_expr(bound) : bound).value_or(unbounded_extent)},
                    ranges.compute_interval(extent).high, compute_upper_bound(to_linear_form(extent))});
      if (max_extent > INT32_MAX && !as_int(extent))
        throw_error(stmt->loc, "unbounded-tile",
                    "`{}` needs on-chip memory, but its size has no upper bound; limit its extents with `min`",
                    array->buffer->name);
      shape.push_back(static_cast<std::int64_t>(std::max<WideInt>(max_extent, 0)));
    }
  }

  ShapeMap shapes;

 private:
  /// Returns the definition of the variable `term`, or a bound if `term` is a normalized slice index. Otherwise null.
  [[nodiscard]] Expr expand_term(const Expr& term, bool is_positive_term) const {
    if (definitions_.contains(term.get())) return definitions_.at(term.get());
    const Apply* select_op = as_op(term, Op::Select);
    const Apply* comparison = select_op != nullptr ? as_op(select_op->operands[0], Op::Lt) : nullptr;
    if (comparison == nullptr || !is_int(comparison->operands[1], 0) ||
        as_op(select_op->operands[2], Op::Min) == nullptr)
      return {};
    const Expr& slice_index = comparison->operands[0];
    const std::vector<Expr>& clamp_operands = select_op->operands[2].as<Apply>()->operands;
    if (!are_identical(clamp_operands[0], slice_index)) return {};
    return is_optimistic_     ? min(max(slice_index, index(0)), clamp_operands[1])
           : is_positive_term ? clamp_operands[1]
                              : index(0);
  }

  WideInt compute_upper_bound(const LinearForm& sum) {
    if (--budget_ < 0) return unbounded_extent;
    const auto bound_with_substitution = [&](const Expr& term, const Expr& value) {
      LinearForm substituted_sum = sum;
      substituted_sum.terms.erase(term);
      return substituted_sum.add_scaled(to_linear_form(value), sum.get_coefficient(term))
                 ? compute_upper_bound(substituted_sum)
                 : unbounded_extent;
    };
    WideInt upper_bound = sum.constant;
    for (const auto& [term, coefficient] : sum.terms) {
      if (const Expr expansion = expand_term(term, coefficient > 0)) return bound_with_substitution(term, expansion);
      const analysis::Interval range = ranges.compute_interval(term);
      upper_bound =
          upper_bound < unbounded_extent
              ? std::min(upper_bound + (coefficient * (coefficient > 0 ? range.high : range.low)), unbounded_extent)
              : upper_bound;
    }
    for (const auto& [term, coefficient] : sum.terms) {
      if (const Apply* extremum = as_op(term, coefficient > 0 ? Op::Max : Op::Min))
        return std::max(bound_with_substitution(term, extremum->operands[0]),
                        bound_with_substitution(term, extremum->operands[1]));
    }
    for (const auto& [term, coefficient] : sum.terms) {
      if (const Apply* extremum = as_op(term, coefficient > 0 ? Op::Min : Op::Max))
        upper_bound = std::min({upper_bound, bound_with_substitution(term, extremum->operands[0]),
                                bound_with_substitution(term, extremum->operands[1])});
      const Apply* quotient = coefficient > 0 ? as_op(term, Op::FloorDiv) : nullptr;
      const std::int64_t divisor = quotient != nullptr ? as_int(quotient->operands[1]).value_or(0) : 0;
      const WideInt dividend =
          divisor > 0 ? compute_upper_bound(to_linear_form(quotient->operands[0])) : unbounded_extent;
      if (dividend <= INT32_MAX)
        upper_bound = std::min(
            upper_bound,
            bound_with_substitution(term, index(static_cast<std::int64_t>(std::max<WideInt>(dividend, 0)) / divisor)));
    }
    return upper_bound;
  }

  targets::LaunchSizeSubstituter& sizes_;
  bool is_optimistic_;
  StorageSet assigned_variables_;
  std::unordered_map<StorageId, Expr> definitions_;
  int budget_ = 0;
};

}  // namespace

ShapeMap compute_max_shapes(Function function, const Grid& grid, Arguments arguments, bool is_optimistic) {
  targets::LaunchSizeSubstituter sizes(function, grid, arguments);
  const auto has_dynamic_shape = [](const Stmt& stmt) {
    return stmt.as<Allocate>() != nullptr && !get_static_size(stmt.as<Allocate>()->shape);
  };
  if (contains(function.body, has_dynamic_shape)) {
    function.body = sizes.visit_block(function.body);
    function.body = passes::simplify(function);
  }
  MaxShapeFinder finder(function, sizes, is_optimistic);
  finder.visit_block(function.body);
  return std::move(finder.shapes);
}

}  // namespace kiln::scratchpad
