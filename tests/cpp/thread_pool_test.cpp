#include "runtime/thread_pool.h"

#include <gmock/gmock.h>

#include <atomic>

namespace kiln::runtime {
namespace {

struct CountingJob final : Job {
  std::vector<int> visit_counts;
  bool should_continue = true;

  explicit CountingJob(std::int64_t count) : visit_counts(count) {}
  void poll() override {}
  bool run(std::int64_t first, std::int64_t last, bool /*on_caller*/) override {
    for (std::int64_t i = first; i < last; ++i) ++std::atomic_ref(visit_counts[i]);
    return should_continue;
  }
};

TEST(ThreadPool, RunsEachItemOnce) {
  for (std::int64_t count = 0; count < 700; ++count) {
    for (const std::int64_t work_per_item : {1, 50, 5000, 1 << 30}) {
      CountingJob job(count);
      run_in_parallel(job, count, work_per_item);
      ASSERT_EQ(std::ranges::count(job.visit_counts, 1), count) << work_per_item;
    }
  }
}

TEST(ThreadPool, StopsAfterFailure) {
  CountingJob job(10'000);
  job.should_continue = false;
  run_in_parallel(job, 10'000, 1 << 30);
  EXPECT_THAT(std::ranges::count(job.visit_counts, 1), testing::AllOf(testing::Gt(0), testing::Le(1024)));
}

}  // namespace
}  // namespace kiln::runtime
