// Enough threads that each has about sixteen points of the largest nest, and more where a tile would not fit their
// registers: first a larger block, then a cluster of blocks.
#include <algorithm>

#include "targets/cuda/tiles/block_tiles.h"
#include "targets/cuda/tiles/plan.h"

namespace kiln::cuda {
namespace {

constexpr std::int64_t usual_threads = 256;
constexpr int most_threads = 512;
constexpr std::int64_t points_for_thread = 16;
/// With more than this of one tile, a multiprocessor holds a single block, and idles while that waits for memory.
constexpr std::int64_t words_for_thread = 32;
constexpr std::int64_t accumulators_for_thread = 128;

}  // namespace

void choose_team(Plan& plan, std::optional<int> threads, int largest_cluster) {
  std::int64_t wanted = 1;
  bool has_product = false;
  for (const Nest& nest : plan.nests) {
    wanted = std::max(wanted, nest.is_heavy() ? nest.points() : nest.points() / points_for_thread);
    has_product |= nest.is_product();
    // A block that has stopped must not be written to.
    if (ir::contains<ir::Assert>(nest.body) || nest.part != ir::LoopRole::Tile) largest_cluster = 1;
  }
  std::int64_t words = 0;
  for (const Local& local : plan.locals) {
    const std::int64_t own = local.elements() * std::max(get_dtype_size(local.declared.buffer->dtype) / 4, 1);
    if (local.may_be_private && 4 * own <= block_register_bytes * largest_cluster) words = std::max(words, own);
  }
  Team& team = plan.team;
  team = {threads.value_or(static_cast<int>(
      std::bit_ceil(static_cast<std::uint64_t>(std::clamp<std::int64_t>(wanted, 32, usual_threads)))))};
  const auto is_crowded = [&] {
    return words > team.size() * (has_product ? accumulators_for_thread : words_for_thread);
  };
  while (!threads && team.threads < most_threads && is_crowded()) team.threads *= 2;
  while (team.cluster < largest_cluster && is_crowded()) team.cluster *= 2;
}

}  // namespace kiln::cuda
