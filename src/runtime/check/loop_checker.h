// Detects data races between blocks, and between iterations of a `parallel=True` loop.
#pragma once

#include <span>
#include <vector>

#include "runtime/check/shadow_memory.h"
#include "runtime/site.h"

namespace kiln::runtime {

/// The kernel runs serially, and a logical clock advances with each iteration. An earlier access is concurrent exactly
/// if it was made in an earlier iteration of a loop that is still open. The grid is the outermost loop.
class LoopChecker final : Ordering {
 public:
  explicit LoopChecker(std::span<const Site> sites) : sites_(sites) {}

  /// Processes the event of `site`, whose operands are `values`. Throws KernelError for a data race.
  void observe(const Site& site, const abi::Word* values);

 private:
  struct Iteration {
    std::uint64_t start_time;
    std::array<abi::Word, 3> index;
  };
  struct OpenLoop {
    const Site* site = nullptr;
    std::vector<Iteration> iterations;

    [[nodiscard]] bool is_in_earlier_iteration(const AccessRecord& earlier_access) const;
    [[nodiscard]] std::string describe_iteration(std::uint64_t time) const;
  };

  [[nodiscard]] bool happens_before(const AccessRecord& earlier_access) const override;
  void check_access(const Site& site, const abi::Word* values);

  std::span<const Site> sites_;
  ShadowMemory shadow_;
  std::vector<OpenLoop> loops_{1};
  std::uint64_t time_ = 0;
};

}  // namespace kiln::runtime
