// The ALU cannot copy, so a result reuses the buffer of an operand that is dead afterwards.
//   r[i] = min(c[i] >> 8, 127); y[i] = r[i]   =>   c[i] = min(c[i] >> 8, 127); y[i] = c[i]
#include "targets/vta/reuse_operand_buffers.h"

#include <algorithm>

#include "analysis/buffer_users.h"
#include "targets/vta/nests.h"

namespace kiln::vta {
namespace {

using namespace ir;

class OperandBufferReuser {
 public:
  explicit OperandBufferReuser(const Function& function)
      : ranges_(function), can_reuse_buffers_(function.reuse_alloc) {}

  Block rewrite_block(Block block) {
    std::unordered_map<Buffer, Allocate> accumulator_allocations;
    for (Stmt& stmt : block) {
      stmt = map_blocks(stmt, [&](const Block& child_block) { return rewrite_block(child_block); });
      const auto* array = stmt.as<Allocate>();
      if (array != nullptr && array->scope == "acc") accumulator_allocations.emplace(array->buffer, *array);
    }
    analysis::BufferUsers users = analysis::find_buffer_users(block);
    Rewriter buffer_renamer;
    Block out;
    for (std::size_t i = 0; i < block.size(); ++i) {
      Stmt stmt = block[i].as<Allocate>() != nullptr ? block[i] : buffer_renamer.visit_block({block[i]})[0];
      const ir::Store* store = find_single_store(stmt);
      const Buffer target = store != nullptr ? store->destination.buffer : nullptr;
      const bool is_first_write = can_reuse_buffers_ && accumulator_allocations.contains(target) &&
                                  !accumulator_allocations.at(target).is_zeroed && users.at(target.get()).front() == i;
      for (const Buffer& operand : is_first_write ? find_reusable_operands(*store) : std::vector<Buffer>()) {
        if (!accumulator_allocations.contains(operand) || users.at(operand.get()).back() != i ||
            !are_identical(accumulator_allocations.at(operand).shape, accumulator_allocations.at(target).shape))
          continue;
        buffer_renamer.add_replacement(target, operand);
        users.at(operand.get()).push_back(users.at(target.get()).back());
        stmt = buffer_renamer.visit_block({stmt})[0];
        break;
      }
      out.push_back(stmt);
    }
    return out;
  }

 private:
  /// Returns the store of `stmt` if it is a nest that writes each element once, or else null.
  const ir::Store* find_single_store(const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    const auto* branch = stmt.as<If>();
    if (loop != nullptr) {
      const ir::Store* store = loop->body.size() == 1 ? find_single_store(loop->body[0]) : nullptr;
      return store != nullptr && is_reorderable(*loop, ranges_, false) ? store : nullptr;
    }
    return branch != nullptr && branch->else_block.empty() && branch->then_block.size() == 1
               ? find_single_store(branch->then_block[0])
               : stmt.as<ir::Store>();
  }

  /// Returns the buffers that `store` reads exactly once, at the indices that it writes.
  static std::vector<Buffer> find_reusable_operands(const ir::Store& store) {
    std::vector<Access> loads;
    walk_preorder(store.value, [&](const Expr& subexpr) {
      if (const auto* load = subexpr.as<ir::Load>()) loads.push_back(load->source);
    });
    std::vector<Buffer> reusable_buffers;
    for (const Access& load_access : loads) {
      if (std::ranges::count(loads, load_access.buffer, &Access::buffer) == 1 &&
          are_identical(load_access.indices, store.destination.indices))
        reusable_buffers.push_back(load_access.buffer);
    }
    return std::ranges::count(loads, store.destination.buffer, &Access::buffer) == 0 ? reusable_buffers
                                                                                     : std::vector<Buffer>();
  }

  analysis::RangeAnalysis ranges_;
  bool can_reuse_buffers_;
};

}  // namespace

Block reuse_operand_buffers(const Function& function) {
  return OperandBufferReuser(function).rewrite_block(function.body);
}

}  // namespace kiln::vta
