// nvcc ignores the constructor of a `__shared__` variable, such as that of `cuda::barrier`, and Clang rejects it.
//
//   __shared__ T x[2];   =>   typedef T X[2]; __shared__ __kiln_unconstructed<X> s; constexpr X& x = s.value;
#pragma once

#include "jit/cuda/token_log.h"

namespace kiln::jit {

/// Returns the edits for the variables whose names are at `name_locations`.
std::vector<TokenEdit> remove_shared_constructors(const TokenLog& log,
                                                  const std::vector<clang::SourceLocation>& name_locations);

}  // namespace kiln::jit
