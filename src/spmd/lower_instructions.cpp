// Replaces inline PTX by ordinary code and calls to the runtime. A statement that cannot run on the CPU is an error
// only if it survives optimization, so it is first replaced by a call that names its diagnostic.
#include <llvm/IR/IRBuilder.h>

#include "ptx/lower_ptx.h"
#include "spmd/job.h"

namespace kiln::spmd {

using namespace llvm;

void lower_instructions(Job& job) {
  job.kernel->addFnAttr(builtin::kernel_attribute);
  for (Function& function : job.module) {
    ptx::lower_ptx(function, job.code.instructions, [&](CallInst& statement, const std::string& message) {
      IRBuilder<> builder(&statement);
      create_call(builder, builtin::unsupported, builder.getVoidTy(), builder.getInt32(job.deferred_errors.size()))
          ->setCannotMerge();
      job.deferred_errors.push_back(
          {"inline-ptx", make_remark(find_source_location(statement, job.request.units), message)});
    });
  }
}

void reject_unsupported_instructions(Job& job) {
  for (Function& function : job.module) {
    if (const auto calls = find_calls(function, builtin::unsupported); !calls.empty())
      throw CompileError(job.deferred_errors[cast<ConstantInt>(calls[0]->getArgOperand(0))->getZExtValue()]);
  }
}

}  // namespace kiln::spmd
