#include "schedule/tensors.h"

#include <algorithm>
#include <ranges>

#include "analysis/accesses.h"
#include "ir/build.h"
#include "ir/masking.h"

namespace kiln::schedule {
namespace {

using namespace ir;

class AccessRedirector final : public Rewriter {
 public:
  AccessRedirector(Buffer tensor, const Shape& shape, const std::function<void(Access&)>& transform)
      : tensor_(std::move(tensor)), shape_(shape), transform_(transform) {}

  void visit_stmt(const Stmt& stmt, Block& out) override {
    Block outer_checks = std::exchange(checks_, {});
    const Stmt result = rebuild_node(stmt);
    append_block(out, std::exchange(checks_, std::move(outer_checks)));
    out.push_back(result);
  }

  void visit_access(Access& access) override {
    if (access.buffer != tensor_) return;
    for (int axis = 0; axis < std::ssize(shape_); ++axis) {
      const Assert assertion = make_bounds_check(access.indices[axis], shape_[axis], access.mask, tensor_->name, axis);
      const auto is_duplicate = [&](const Stmt& earlier_check) {
        return are_identical(earlier_check.as<Assert>()->condition, assertion.condition);
      };
      if (access.needs_check(axis) && std::ranges::none_of(checks_, is_duplicate))
        checks_.emplace_back(assertion, access.loc);
    }
    access.proved_axis_mask = UINT8_MAX;
    transform_(access);
  }

 private:
  Buffer tensor_;
  const Shape& shape_;
  const std::function<void(Access&)>& transform_;
  Block checks_;
};

/// Returns the index that all accesses use along `axis` if it is loaded from memory and they are unconditional, or
/// null.
Expr find_indirect_index(const Block& users, const Buffer& tensor, std::size_t axis) {
  Expr indirect_index;
  bool has_same_subscript = !contains<If>(users);
  analysis::for_each_access(users, [&](const Access& access, bool) {
    if (access.buffer != tensor) return;
    has_same_subscript &= !access.mask && (!indirect_index || are_identical(indirect_index, access.indices[axis]));
    indirect_index = access.indices[axis];
  });
  return has_same_subscript && indirect_index && reads_memory(indirect_index) &&
                 !compute_effects(users).may_affect(indirect_index)
             ? indirect_index
             : Expr();
}

struct ElementReplacer final : Rewriter {
  Access element;
  Var var;

  [[nodiscard]] bool is_element(const Access& access) const {
    return access.buffer == element.buffer && are_identical(access.indices, element.indices);
  }

  Expr visit_expr(const Expr& original) override {
    const Expr result = rebuild_node(original);
    const auto* load = result.as<Load>();
    if (load == nullptr || !is_element(load->source)) return result;
    return apply_load_mask(*load, var);
  }

  void visit_stmt(const Stmt& stmt, Block& out) override {
    out.push_back(rebuild_node(stmt));
    const auto* store = out.back().as<Store>();
    if (store == nullptr || !is_element(store->destination)) return;
    out.back() = Stmt(Assign{var, apply_store_mask(*store, var)}, stmt->loc);
  }
};

}  // namespace

bool has_only_scalar_accesses(const Block& block, const Buffer& tensor) {
  const auto is_atomic = [&](const Stmt& stmt) {
    return stmt.as<Atomic>() != nullptr && stmt.as<Atomic>()->destination.buffer == tensor;
  };
  return analysis::has_only_scalar_accesses(block, tensor) && !contains(block, is_atomic);
}

Block replace_element_with_variable(const Block& block, const Expr& element, const Var& var) {
  ElementReplacer rewriter;
  std::tie(rewriter.element, rewriter.var) = std::pair(element.as<Load>()->source, var);
  return rewriter.visit_block(block);
}

bool are_accesses_proved(const Block& block, const Buffer& tensor) {
  bool all_proved = true;
  analysis::for_each_access(block, [&](const Access& access, bool) {
    for (std::size_t axis = 0; axis < access.indices.size(); ++axis)
      all_proved &= (tensor && access.buffer != tensor) || !access.needs_check(axis);
  });
  return all_proved;
}

void require_scalar_accesses(const Block& block, const Buffer& tensor, const SourceLoc& loc, std::string_view action) {
  if (!analysis::has_only_scalar_accesses(block, tensor))
    reject(loc, action,
           fmt::format("`{}` is accessed as a tile, but this primitive requires scalar accesses", tensor->name));
}

Block rewrite_accesses(const Block& block, const Buffer& tensor, const Shape& shape,
                       const std::function<void(Access&)>& transform) {
  return AccessRedirector(tensor, shape, transform).visit_block(block);
}

Access make_proved_access(Buffer tensor, std::vector<Expr> indices, SourceLoc loc) {
  return {
      .buffer = std::move(tensor), .indices = std::move(indices), .loc = std::move(loc), .proved_axis_mask = UINT8_MAX};
}

TensorFootprint::TensorFootprint(Context& context, const Block& users, const Buffer& tensor,
                                 const Shape& tensor_shape) {
  const analysis::RangeAnalysis& ranges = context.ranges;
  const analysis::IndexBounds box = analysis::compute_footprint(context.ranges, users, tensor, tensor_shape.size());
  for (std::size_t axis = 0; axis < tensor_shape.size(); ++axis) {
    if (const Expr indirect_index = find_indirect_index(users, tensor, axis)) {
      origin.push_back(indirect_index);
      extents.push_back(cast(DType::Int64, (index(0) <= indirect_index) & (indirect_index < tensor_shape[axis])));
      allocated_shape.push_back(index(1));
      continue;
    }
    const auto& [low, high] = box[axis];
    origin.push_back(low ? ranges.simplify_expr(max(low, index(0))) : index(0));
    const Expr end = high ? ranges.simplify_expr(min(high + index(1), tensor_shape[axis])) : tensor_shape[axis];
    extents.push_back(ranges.simplify_expr(max(ranges.simplify_expr(end - origin.back()), index(0))));
    const auto max_extent =
        low && high ? ranges.find_constant_upper_bound(ranges.simplify_expr(high - low + index(1))) : std::nullopt;
    const bool is_smaller =
        max_extent && !as_int(extents.back()) && *max_extent <= as_int(tensor_shape[axis]).value_or(1 << 16);
    allocated_shape.push_back(is_smaller ? index(std::max<std::int64_t>(*max_extent, 0)) : extents.back());
  }
}

void TensorFootprint::rebase_access(Access& access, const Buffer& local_buffer) const {
  access.buffer = local_buffer;
  for (std::size_t axis = 0; axis < origin.size(); ++axis) {
    Expr& subscript = access.indices[axis];
    subscript = is_int(allocated_shape[axis], 1) ? index(0) : subscript - origin[axis];
    if (!reads_memory(subscript)) subscript = analysis::to_linear_form(subscript).to_expr();
  }
}

std::vector<Expr> TensorFootprint::to_tensor_indices(std::vector<Expr> position) const {
  for (std::size_t axis = 0; axis < origin.size(); ++axis) position[axis] = origin[axis] + position[axis];
  return position;
}

Block TensorFootprint::build_loop_nest(const std::string& name, const SourceLoc& loc, std::vector<Var>& loops,
                                       const std::function<Block(const std::vector<Expr>&)>& body) const {
  std::vector<Var> indices;
  for (std::size_t axis = 0; axis < extents.size(); ++axis)
    indices.emplace_back(fmt::format("{}_{}", name, axis), DType::Int64);
  std::vector<Expr> position;
  for (std::size_t axis = 0; axis < extents.size(); ++axis)
    position.push_back(is_int(allocated_shape[axis], 1) ? index(0) : indices[axis]);
  Block block = body(position);
  bool has_vector = false;
  for (std::size_t axis = extents.size(); axis-- > 0;) {
    For loop = make_range_loop(indices[axis], extents[axis], block, LoopKind::Serial);
    loop.is_vectorized = !has_vector && !is_int(allocated_shape[axis], 1);
    has_vector |= loop.is_vectorized;
    block = {Stmt(std::move(loop), loc)};
  }
  loops.insert(loops.end(), indices.begin(), indices.end());
  return block;
}

}  // namespace kiln::schedule
