// Runs random programs through the whole compiler under the sanitizers.
#include <gmock/gmock.h>

#include <random>

#include "files.h"
#include "kiln/kiln.h"

namespace kiln {
namespace {

std::vector<std::vector<int>> compute_outputs(const Kernel& kernel, std::string_view device) {
  std::vector<std::vector<int>> arrays{std::vector<int>(19UL * 21), std::vector<int>(2UL * 19 * 21),
                                       std::vector<int>(2UL * 23)};
  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): both devices get the same numbers.
  for (auto& array : arrays) std::ranges::generate(array, [&] { return static_cast<int>(random() % 19) - 9; });
  const DeviceScope scope{Device(device)};
  kernel[2](ArrayView(arrays[0].data(), {19, 21}), ArrayView(arrays[1].data(), {2, 19, 21}),
            ArrayView(arrays[2].data(), {2, 23}), 3);
  return arrays;
}

TEST(RandomPrograms, CompiledAndInterpretedAgree) {
  ASSERT_FALSE(read_programs(KILN_RANDOM_PROGRAMS).empty());
  for (const std::string& text : read_programs(KILN_RANDOM_PROGRAMS)) {
    const Kernel kernel = Kernel::parse({text});
    EXPECT_EQ(compute_outputs(kernel, "cpu"), compute_outputs(kernel, "interpreter")) << text;
  }
}

TEST(RandomPrograms, CorruptedTextCausesNoInternalError) {
  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed)
  std::array<int, 1> data{};
  const std::vector<Argument> arguments{ArrayView(data.data(), {0, 0}), ArrayView(data.data(), {0, 0, 0}),
                                        ArrayView(data.data(), {0, 0}), 3};
  int rejected_count = 0;
  for (const std::string& text : read_programs(KILN_RANDOM_PROGRAMS)) {
    for (int i = 0; i < 10; ++i) {
      std::string corrupted_text = text;
      corrupted_text.erase(random() % text.size(), 1 + (random() % 3));
      try {
        std::ignore = Kernel::parse({corrupted_text}).specialize(arguments);
      } catch (const Error& error) {
        EXPECT_NE(error.diagnostic().kind, "internal") << corrupted_text << error.what();
        ++rejected_count;
      }
    }
  }
  EXPECT_GT(rejected_count, 100);
}

}  // namespace
}  // namespace kiln
