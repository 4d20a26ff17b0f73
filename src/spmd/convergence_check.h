// Detects a warp operation whose lanes arrive from two branches. A GPU pairs the two calls, but a gang runs one branch
// after the other, so each call would see only its own lanes.
//
// A member mask may also include lanes that have returned or that skip the operation, so an incomplete operation is
// only recorded. It becomes an error when its absent lanes run another incomplete operation whose mask includes the
// lanes of the first, and the result of either depends on its absent lanes.
#pragma once

#include "spmd/gang_builder.h"

namespace kiln::spmd {

class ConvergenceCheck {
 public:
  /// `existing_lanes` has a bit for each lane that has a thread.
  ConvergenceCheck(GangBuilder& out, llvm::Value* existing_lanes);

  /// Emits the check for `call`. It must precede the code of every call.
  void emit_check(const llvm::CallInst& call);

 private:
  void remove_lanes(llvm::Value* lanes);
  llvm::Value* reduce_active_lanes(const Values& words);
  void emit_incomplete_case(const llvm::CallInst& call, int probe, llvm::Value* active_lanes,
                            llvm::Value* absent_lanes);

  GangBuilder& out_;
  llvm::Value* existing_lanes_;
  llvm::AllocaInst* waiting_lanes_;   ///< The lanes whose latest operation was incomplete.
  llvm::AllocaInst* awaited_lanes_;   ///< The absent lanes in the member masks of those operations.
  llvm::AllocaInst* required_lanes_;  ///< The subset of `awaited_lanes_` on which their results depend.
};

}  // namespace kiln::spmd
