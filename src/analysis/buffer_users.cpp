#include "analysis/buffer_users.h"

namespace kiln::analysis {

using namespace ir;

BufferUsers find_buffer_users(const Block& block) {
  BufferUsers users;
  for (std::size_t i = 0; i < block.size(); ++i) {
    if (!users.empty()) {
      Effects effects = compute_effects(block[i]);
      effects.reads.merge(effects.writes);
      for (const StorageId storage_id : effects.reads) {
        if (const auto it = users.find(storage_id); it != users.end()) it->second.push_back(i);
      }
    }
    if (const auto* allocate = block[i].as<Allocate>()) users.try_emplace(allocate->buffer.get());
  }
  return users;
}

}  // namespace kiln::analysis
