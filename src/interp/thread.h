// One thread of an interpreted kernel.
#pragma once

#include <unordered_map>

#include "interp/tensor.h"
#include "ir/function.h"
#include "kiln/launch.h"

namespace kiln::interp {

struct Launch {
  const ir::Function& function;
  const Grid& grid;
  Arguments arguments;
  Host& host;
};

struct Memory {
  ArrayView view;
  std::vector<char> owned_bytes;
};
using MemoryMap = std::unordered_map<const ir::BufferNode*, Memory>;

class Thread {
 public:
  struct Suspension {
    const ir::Invoke* invoke;
    std::vector<Tensor> operands;
    Tensor result;  ///< Must be set before the thread resumes.
  };

  virtual ~Thread() = default;

  /// Runs until the thread finishes or suspends at a collective operation.
  virtual void resume() = 0;

  std::optional<Suspension> suspension;
};

/// Creates the thread at index `thread` of block `block`. `shared_memory` is common to the block's threads.
std::unique_ptr<Thread> start_thread(const Launch& launch, const Extents& block, const Extents& thread,
                                     MemoryMap& shared_memory);

}  // namespace kiln::interp
