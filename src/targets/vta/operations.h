// The stores that VTA supports. A loop nest around one of them becomes one instruction.
#pragma once

#include <unordered_map>

#include "ir/effects.h"
#include "ir/function.h"

namespace kiln::vta {

/// Maps each local buffer to its memory.
class BufferScopes {
 public:
  explicit BufferScopes(const ir::Block& body);
  void set_memory(const ir::Buffer& buffer, int memory_index) { memories_[buffer.get()] = memory_index; }
  [[nodiscard]] int get_memory(const ir::Buffer& buffer) const;
  /// Returns the access of `expr` if it is a load from the memory `memory_index`, or else null.
  [[nodiscard]] const ir::Access* match_load(int memory_index, const ir::Expr& expr) const;

 private:
  std::unordered_map<ir::StorageId, int> memories_;
};

struct Operation {
  enum class Kind : std::uint8_t {
    Load,   ///< `target = source`, or zero where `source` is masked off or absent.
    Store,  ///< `target = int8(source)`
    Fill,   ///< `target = immediate`
    Alu,    ///< `target = op(target, source or immediate)`
    Gemm,   ///< `target += int32(source) * int32(weights)`
  };

  Kind kind;
  ir::Access target;
  std::optional<ir::Access> source, weights;
  ir::Op op = ir::Op::Add;
  ir::Expr immediate;
};

/// Returns the operation for `store`, which must be a result of `split_operations`.
Operation classify_store(const ir::Store& store, const BufferScopes& scopes);

/// Assigns every local a scope, and splits each store into operations. Throws CompileError for an unsupported store.
ir::Block split_operations(const ir::Function& function);

}  // namespace kiln::vta
