// Tests concurrent use of the API. `make test-threads` runs these tests under ThreadSanitizer.
#include <gmock/gmock.h>

#include <barrier>
#include <filesystem>
#include <numeric>
#include <thread>

#include "kiln/kiln.h"

namespace kiln {
namespace {

using testing::Each;

constexpr int thread_count = 4;
/// Large enough for a launch to use the thread pool.
constexpr std::int64_t length = 100'000;
constexpr const char* fill_source = "def fill(y, value: kiln.ConstExpr, last): y[:] = value; y[last] = value";

void run_concurrently(const std::function<void(int)>& work) {
  std::barrier start_barrier(thread_count);
  std::vector<std::jthread> workers;
  workers.reserve(thread_count);
  for (int thread = 0; thread < thread_count; ++thread) {
    workers.emplace_back([&, thread] {
      start_barrier.arrive_and_wait();
      work(thread);
    });
  }
}

TEST(Concurrency, SharedKernelCompilesLaunchesAndThrows) {
  const Kernel kernel = Kernel::parse({fill_source});
  run_concurrently([&](int thread) {
    std::vector<int> y(length);
    for (int i = 0; i < 200; ++i) {
      const int value = (i + thread) % 5;
      kernel(ArrayView(y.data(), {length}), value, 0);
      ASSERT_EQ(y[i * 499UL], value);
      EXPECT_THROW(kernel(ArrayView(y.data(), {length}), value, length), KernelError);
    }
  });
}

TEST(Concurrency, EvictsSpecializationsInUse) {
  const Kernel kernel = Kernel::parse({fill_source});
  run_concurrently([&](int thread) {
    const DeviceScope scope(Device("interpreter"));
    std::array<int, 3> y{};
    for (int value = 100 * thread; value < 400; ++value) {
      kernel(ArrayView(y.data(), {3}), value, 0);
      ASSERT_THAT(y, Each(value));
    }
  });
}

TEST(Concurrency, SharesDevices) {
  const Kernel kernel = Kernel::parse({R"(
def twice(x, y):
    first = kiln.block_idx() * 64
    kiln.copy_out(kiln.copy_in(x, [first], [64]) * 2, y, [first])
)"});
  for (const Device& device : {Device("cpu", true), Device("cuda-sim"), Device("npu-sim")}) {
    run_concurrently([&](int thread) {
      const DeviceScope scope(device);
      std::vector<float> x(500, static_cast<float>(thread));
      std::vector<float> y(x.size());
      for (int i = 0; i < 5; ++i) {
        kernel[8](ArrayView(x.data(), {500}), ArrayView(y.data(), {500}));
        i == thread ? device.clear_stats() : void(device.stats());
      }
      EXPECT_THAT(y, Each(2 * thread));
    });
  }
}

TEST(Concurrency, LaunchesAndSavesModule) {
  std::vector<int> sample(length);
  const Func func =
      Kernel::parse({fill_source}).specialize(std::vector<Argument>{ArrayView(sample.data(), {length}), 7, 0});
  const Program program({R"(
__device__ int step = 3;
template <int N> __global__ void add(int* y) { y[blockIdx.x * 100 + threadIdx.x] += N * step; }
)"});
  const Module module = build({func, program.compile()});
  run_concurrently([&](int thread) {
    const auto path = std::filesystem::path(testing::TempDir()) / ("kiln-" + std::to_string(getpid() * 10 + thread));
    for (int i = 0; i < 2; ++i) {
      std::vector<int> y(length);
      module.get_kernel("fill")(ArrayView(y.data(), {length}), 7, 0);
      module.get_kernel("add<2>")[Grid(length / 100).of({100})](ArrayView(y.data(), {length}));
      ASSERT_THAT(y, Each(13));
      module.save(path);
      EXPECT_EQ(load(path).kernel_names(), module.kernel_names());
    }
    std::filesystem::remove(path);
  });
}

TEST(Concurrency, RunsSchedulesAndOperators) {
  const Func func = Func::parse(R"(
def total(x: kiln.Var[("n",), "int64", "input"], y: kiln.Var[(1,), "int64", "output"]):
    for i in range(n):
        y[0] += x[i]
)");
  run_concurrently([&](int thread) {
    std::vector<std::int64_t> x(length);
    std::iota(x.begin(), x.end(), thread);
    const ArrayView view(x.data(), {length});
    std::int64_t y = 0;
    Schedule schedule(func);
    schedule.apply({"s.split('i', " + std::to_string(thread + 2) + ")"});
    schedule.func()(view, ArrayView(&y, {1}));
    EXPECT_EQ(y, std::reduce(x.begin(), x.end()));
    EXPECT_EQ(*static_cast<std::int64_t*>(ops::sum(view).view().data), y);
  });
}

}  // namespace
}  // namespace kiln
