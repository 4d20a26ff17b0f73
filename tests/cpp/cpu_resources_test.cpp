#include "runtime/cpu_resources.h"

#include <gmock/gmock.h>

#include <fstream>

namespace kiln::runtime {
namespace {

namespace fs = std::filesystem;

class CpuResources : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = fs::temp_directory_path() / "kiln-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    root = pattern;
  }
  void TearDown() override { fs::remove_all(root); }

  void create_file(const std::string& path, const std::string& text) const {
    fs::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text << '\n';
  }

  fs::path root;
};

TEST_F(CpuResources, ReadsTheLowestQuotaOfCgroupV2) {
  EXPECT_EQ(read_cpu_quota(root), std::nullopt);
  create_file("proc/self/cgroup", "0::/pod/container");
  create_file("sys/fs/cgroup/pod/container/cpu.max", "max 100000");
  EXPECT_EQ(read_cpu_quota(root), std::nullopt);
  create_file("sys/fs/cgroup/cpu.max", "800000 100000");
  create_file("sys/fs/cgroup/pod/cpu.max", "250000 100000");
  EXPECT_EQ(read_cpu_quota(root), 3);
}

TEST_F(CpuResources, ReadsCgroupV1MountedAtTheContainer) {
  create_file("proc/self/cgroup", "5:cpuset:/docker/abc\n4:cpu,cpuacct:/docker/abc\n0::/");
  create_file("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000");
  create_file("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(read_cpu_quota(root), std::nullopt);
  create_file("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000");
  EXPECT_EQ(read_cpu_quota(root), 1);
}

TEST_F(CpuResources, CountsASharedL2CacheOnce) {
  cpu_set_t cores{};
  for (int core = 0; core < 4; ++core) CPU_SET(core, &cores);
  EXPECT_EQ(count_l2_caches(cores, root), 4);
  for (int core = 0; core < 4; ++core) {
    create_file("sys/devices/system/cpu/cpu" + std::to_string(core) + "/cache/index2/shared_cpu_list",
                core % 2 == 0 ? "0,2" : "1,3");
  }
  EXPECT_EQ(count_l2_caches(cores, root), 2);
}

}  // namespace
}  // namespace kiln::runtime
