// Implements a non-DMA instruction as host code that takes the addresses of its operands.
#pragma once

#include <unordered_map>

#include "ir/effects.h"
#include "targets/scratchpad/machine.h"
#include "targets/target.h"

namespace kiln::npu {

class Routine {
 public:
  struct Operand {
    ir::Buffer buffer;
    bool is_written = false;
    std::optional<ir::StridedSlice> slice;  ///< If set, the instruction accesses only this part of `buffer`.
  };

  /// Builds the routine for `stmt`, a statement of `program`, whose parameters have the layouts in `variant`.
  Routine(const ir::Stmt& stmt, int pipe, const ir::Function& program, const runtime::Variant& variant,
          const std::unordered_map<ir::StorageId, ir::Shape>& shapes, const scratchpad::Machine& machine);

  void compile();
  /// Runs on `arguments`: the operands, followed by the scalars. Returns the global memory bytes of its active lanes.
  std::int64_t run(std::vector<Argument> arguments, Host& host, runtime::Statistics& statistics) const;

  std::vector<Operand> operands;
  std::vector<ir::Expr> scalars;
  ir::Expr work;                                     ///< In the unit of its pipe's rate.
  bool reads_global = false, writes_global = false;  ///< Each element in global memory costs a whole burst.

 private:
  ir::Function function_;
  runtime::Variant variant_;
  std::unique_ptr<Executable> executable_;
};

}  // namespace kiln::npu
