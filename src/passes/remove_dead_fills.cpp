// Removes the initialization of a local buffer that is completely overwritten before it is read.
//   t: Var[n], zeroed; t[:] = 1; t[:] = x   =>   t: Var[n], not zeroed; t[:] = x
// Only statements of the allocating block are considered, so a jump between two writes ends the buffer's lifetime.
#include "passes/remove_dead_fills.h"

#include <algorithm>
#include <ranges>

#include "ir/build.h"
#include "ir/effects.h"
#include "ir/strided_slice.h"
#include "ir/traverse.h"

namespace kiln::passes {
namespace {

using namespace ir;

Block remove_fills_in_block(const Block& block) {
  std::unordered_map<Buffer, Shape> shapes;
  for (const Stmt& stmt : block) {
    if (const auto* allocate = stmt.as<Allocate>()) shapes[allocate->buffer] = allocate->shape;
  }
  Block reversed_stmts;
  StorageSet overwritten_buffers;
  for (const Stmt& stmt : block | std::views::reverse) {
    const auto* allocate = stmt.as<Allocate>();
    const auto* copy = stmt.as<CopyOut>();
    if (allocate != nullptr && overwritten_buffers.contains(allocate->buffer.get())) {
      Allocate allocation = *allocate;
      allocation.is_zeroed = false;
      reversed_stmts.emplace_back(std::move(allocation), stmt->loc);
      continue;
    }
    if (copy != nullptr && shapes.contains(copy->destination.buffer)) {
      if (overwritten_buffers.contains(copy->destination.buffer.get()) &&
          get_splat_value(copy->value).as<Literal>() != nullptr)
        continue;
      if (copy->offsets.empty() && is_full_slice(copy->destination.strided_slice, shapes.at(copy->destination.buffer)))
        overwritten_buffers.insert(copy->destination.buffer.get());
    }
    for (const StorageId source : overwritten_buffers.empty() ? StorageSet() : compute_effects(stmt).reads)
      overwritten_buffers.erase(source);
    reversed_stmts.push_back(map_blocks(stmt, remove_fills_in_block));
  }
  std::ranges::reverse(reversed_stmts);
  return reversed_stmts;
}

}  // namespace

Block remove_dead_fills(const Function& function) { return remove_fills_in_block(function.body); }

}  // namespace kiln::passes
