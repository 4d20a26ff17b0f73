//   t[n]; t[i]   =>   t[ceildiv(n, f), f]; t[i // f, i % f]
#include "ir/build.h"
#include "schedule/primitives.h"
#include "schedule/tensors.h"

namespace kiln::schedule {

using namespace ir;

PrimitiveResult var_split(const Block& stmts, int axis, std::int64_t factor) {
  Allocate allocation = *stmts[0].as<Allocate>();
  const SourceLoc& loc = stmts[0]->loc;
  const std::string action = fmt::format("split axis {} of `{}`", axis, allocation.buffer->name);
  const Shape shape = allocation.shape;
  if (axis < 0) axis += static_cast<int>(shape.size());
  if (axis < 0 || axis >= std::ssize(shape))
    reject(loc, action, "the tensor has " + format_count(shape.size(), "axis", "axes"));
  if (std::ssize(shape) == max_rank) reject(loc, action, fmt::format("the limit is {} axes", max_rank));
  if (factor < 1 || factor > INT32_MAX)
    reject(loc, action, fmt::format("the factor must be from 1 to {}, but it is {}", INT32_MAX, factor));
  require_scalar_accesses(stmts, allocation.buffer, loc, action);
  allocation.shape[axis] = index(factor);
  allocation.shape.insert(allocation.shape.begin() + axis, ceildiv(shape[axis], index(factor)));
  Block new_stmts = rewrite_accesses(stmts, allocation.buffer, shape, [&](Access& access) {
    const Expr subscript = std::exchange(access.indices[axis], access.indices[axis] % index(factor));
    access.indices.insert(access.indices.begin() + axis, subscript / index(factor));
  });
  new_stmts[0] = Stmt(allocation, loc);
  return {new_stmts};
}

}  // namespace kiln::schedule
