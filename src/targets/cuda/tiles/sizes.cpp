#include "targets/cuda/tiles/sizes.h"

#include <algorithm>

#include "ir/build.h"
#include "runtime/gpu/architecture.h"

namespace kiln::cuda {

using namespace ir;

std::int64_t capped_product(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(std::min<WideInt>(WideInt{a} * b, unbounded));
}

Sizes::Sizes(const Function& function) : RangeRewriter(function) {
  for (const Param& param : function.params) {
    const auto* array = param.as_array();
    if (array == nullptr) continue;
    strides_[array->buffer] = array->strides;
    if (!array->is_aligned) unaligned_.insert(array->buffer.get());
  }
  for (const Expr& condition : function.preconditions) {
    const Apply* test = as_op(condition, Op::Eq);
    if (const Apply* rest = test != nullptr ? as_op(test->operands[0], Op::Mod) : nullptr) {
      int& known = multiples_[rest->operands[0].get()];
      known = std::max(known, multiple(rest->operands[1]));
    }
  }
  visit_block(function.body);
}

void Sizes::visit_stmt(const Stmt& stmt, Block& out) {
  if (const auto* let = stmt.as<Let>(); let != nullptr && ranges.is_fixed(let->var))
    multiples_[let->var.get()] = multiple(let->value);
  if (const auto* loop = stmt.as<For>())
    multiples_[loop->index.get()] = std::min(multiple(loop->begin), multiple(loop->step));
  if (const auto* alias = stmt.as<Alias>()) {
    std::vector<Expr> strides(alias->shape.size());
    Expr stride = strides_.contains(alias->buffer->base) ? strides_.at(alias->buffer->base)[0] : index(1);
    for (std::size_t axis = strides.size(); axis-- > 0; stride = stride * alias->shape[axis]) strides[axis] = stride;
    strides_[alias->buffer] = std::move(strides);
    if (!is_argument(alias->buffer)) unaligned_.insert(get_root_buffer(alias->buffer));
  }
  out.push_back(rebuild_node(stmt));
}

std::int64_t Sizes::most(const Expr& extent) const {
  const WideInt bound = std::min<WideInt>(ranges.compute_interval(extent).high,
                                          ranges.find_constant_upper_bound(extent).value_or(unbounded));
  return static_cast<std::int64_t>(std::clamp<WideInt>(bound, 1, unbounded));
}

std::int64_t Sizes::most(const Shape& shape) const {
  std::int64_t count = 1;
  for (const Expr& extent : shape) count = capped_product(count, most(extent));
  return count;
}

int Sizes::multiple(const Expr& value) const {
  if (const auto number = as_int(value))
    return 1 << std::countr_zero(static_cast<std::uint64_t>(*number) | gpu::vector_bytes);
  if (const auto found = multiples_.find(value.get()); found != multiples_.end()) return found->second;
  const auto* node = value.as<Apply>();
  if (node == nullptr || value.dtype() != DType::Int64 || value.is_tile()) return 1;
  const auto first = [&] { return multiple(node->operands[node->op == Op::Select ? 1 : 0]); };
  switch (node->op) {
    case Op::Neg: return first();
    case Op::Mul: return std::min(first() * multiple(node->operands.back()), gpu::vector_bytes);
    case Op::Add:
    case Op::Sub:
    case Op::Min:
    case Op::Max:
    case Op::Select: return std::min(first(), multiple(node->operands.back()));
    default: return 1;
  }
}

Expr Sizes::offset_of(const Access& access) const {
  const auto found = strides_.find(access.buffer);
  Expr offset = index(0);
  for (std::size_t axis = 0; axis < access.indices.size(); ++axis) {
    const Expr local = index(axis + 1 == access.indices.size() ? 1 : gpu::vector_bytes);
    offset = offset + access.indices[axis] * (found != strides_.end() ? found->second[axis] : local);
  }
  return offset;
}

bool Sizes::is_contiguous(const Access& access, const Expr& index) const {
  return std::abs(as_int(analysis::compute_stride(offset_of(access), index)).value_or(0)) == 1;
}

/// The length of the aligned runs of `index` over which the condition stays the same.
int Sizes::uniform_run(const Expr& condition, const Expr& own) const {
  if (!uses_var(condition, own)) return gpu::vector_bytes;
  const auto* test = condition.as<Apply>();
  if (test == nullptr || (test->op != Op::Lt && test->op != Op::Le) || test->operands[0].dtype() != DType::Int64)
    return 1;
  const Expr slack = test->operands[1] - test->operands[0] - index(test->op == Op::Lt ? 1 : 0);
  const auto step = as_int(analysis::compute_stride(slack, own));
  if (step != 1 && step != -1) return 1;
  return multiple(analysis::to_linear_form(substitute_var(slack, own, index(0)) + index(step == -1 ? 1 : 0)).to_expr());
}

int Sizes::widest(const Access& access, const Expr& own, const Expr& extent) const {
  const Expr offset = offset_of(access);
  if (unaligned_.contains(get_root_buffer(access.buffer)) || !is_int(analysis::compute_stride(offset, own), 1))
    return 1;
  int width = std::min({gpu::vector_bytes / get_dtype_size(access.buffer->dtype),
                        multiple(substitute_var(offset, own, index(0))), multiple(extent)});
  for (const Expr& condition : split_conjunction(access.mask ? access.mask : boolean(true)))
    width = std::min(width, uniform_run(condition, own));
  return width;
}

}  // namespace kiln::cuda
