// Compiles for a GPU, so that the sanitizers cover that path. These tests need NVRTC but no GPU.
#include <gmock/gmock.h>

#include "kiln/kiln.h"

/// nvJitLink 13 leaks a buffer of its own, even though its handle is destroyed.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" const char* __lsan_default_suppressions() { return "leak:libnvJitLink.so"; }

namespace kiln {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class Nvrtc : public testing::Test {
 protected:
  static void SetUpTestSuite() { set_package_directories({KILN_SITE_PACKAGES}); }

  const Device device_{"sm_90"};
};

TEST_F(Nvrtc, CompilesAndLinksCudaWithStandardHeadersAndHostCode) {
  const Program program({R"(
    #include <stdio.h>
    template <class T> T add_one(T x) { return x + 1; }
    __global__ void print_index() { printf("%d\n", threadIdx.x); }
  )"});
  for (const bool lto : {false, true})
    EXPECT_THAT(link({program.compile(lto, device_)}).image(), HasSubstr("print_index"));
}

TEST_F(Nvrtc, CompilesTheKernelLanguage) {
  std::array<float, 8> x{};
  const Func func =
      Kernel::parse({"def increment(x, i): x[i] += 1"}).specialize(std::vector<Argument>{ArrayView(x.data(), {8}), 0});
  EXPECT_THAT(build({func}, device_).image(), HasSubstr("kiln_increment"));
}

TEST_F(Nvrtc, ReportsCompileError) {
  const Program program({"__global__ void k() { undeclared(); }"});
  EXPECT_THAT([&] { std::ignore = program.compile(true, device_); },
              ThrowsMessage<CompileError>(HasSubstr("undeclared")));
}

}  // namespace
}  // namespace kiln
