// Tests schedules and tensor expressions from C++, under the sanitizers.
#include <gmock/gmock.h>

#include <random>
#include <regex>

#include "files.h"
#include "kiln/kiln.h"

namespace kiln {
namespace {

TEST(TensorExpressions, AreScheduledByAxis) {
  const Tensor a = placeholder({"n", 3}, DType::Int32, "a");
  const ReduceAxis k = reduce_axis(3);
  const Tensor sums = compute({"n"}, [&](const auto& i) { return reduce("sum", a(i[0], k) * 2, {k}); }, "sums");
  Schedule s(func({a, sums}));
  s.reorder({k, sums.axis[0]});
  s.vectorize(sums.axis[0]);
  EXPECT_THROW(s.split("nothing", 2), ScheduleError);
  const std::array<int, 6> x{1, 2, 3, 4, 5, 6};
  std::array<int, 2> y{};
  s.func()(ArrayView(x.data(), {2, 3}), ArrayView(y.data(), {2}));
  EXPECT_THAT(y, testing::ElementsAre(12, 30));
}

// NOLINTNEXTLINE(bugprone-random-generator-seed): every run applies the same primitives.
class RandomLoops : public testing::Test {
 protected:
  static constexpr int extent = 200;

  std::vector<Argument> make_arguments(std::vector<int>& memory) const {
    memory = initial_memory_;
    const auto get_matrix = [&](int i) { return ArrayView(&memory[i * extent * extent], {extent, extent}); };
    const auto get_vector = [&](int i) { return ArrayView(&memory[(3 * extent + i) * extent], {extent}); };
    return {get_matrix(0), get_matrix(1), get_vector(0), get_matrix(2), get_vector(1), 8, 9, 8};
  }

  std::vector<int> compute_outputs(const Func& func, std::string_view device) const {
    std::vector<int> memory;
    const DeviceScope scope{Device(device)};
    func.launch({}, make_arguments(memory));
    return memory;
  }

  /// Applies a random primitive to `s`, and returns whether it was accepted.
  bool try_random_primitive(Schedule& s) {
    const std::string text = s.text();
    const auto choose_match = [&](const char* pattern) {
      const std::regex names(pattern);
      const std::vector<std::string> matches(std::sregex_token_iterator(text.begin(), text.end(), names, 1), {});
      return matches.empty() ? "none" : matches[random_() % matches.size()];
    };
    const std::string first_loop = choose_match(R"(for (\w+) in)");
    const std::string second_loop = choose_match(R"(for (\w+) in)");
    const std::string tensor = choose_match(R"((\w+): kiln.Var)");
    const std::function<void()> primitives[] = {[&] { s.split(first_loop, 4); },
                                                [&] { s.reorder({first_loop, second_loop}); },
                                                [&] { s.merge(first_loop, second_loop); },
                                                [&] { s.fission(first_loop, second_loop); },
                                                [&] { s.fuse(first_loop, second_loop); },
                                                [&] { s.unroll(first_loop); },
                                                [&] { s.vectorize(first_loop); },
                                                [&] { s.separate_tail(first_loop); },
                                                [&] { s.parallelize(first_loop); },
                                                [&] { s.group_by(first_loop, first_loop + " % 3"); },
                                                [&] { s.as_matmul(first_loop); },
                                                [&] { s.cache(tensor, first_loop); },
                                                [&] { s.cache_reduction(tensor, first_loop); },
                                                [&] { s.compute_at(tensor, first_loop); },
                                                [&] { s.inline_tensor(tensor); },
                                                [&] { s.var_split(tensor, 0, 3); }};
    try {
      primitives[random_() % std::size(primitives)]();
      return true;
    } catch (const ScheduleError&) {
      return false;
    }
  }

 private:
  std::minstd_rand random_;
  std::vector<int> initial_memory_ = [this] {
    std::vector<int> values((3 * extent + 2) * extent);
    std::ranges::generate(values, [&] { return static_cast<int>(random_() % 8); });
    return values;
  }();
};

TEST_F(RandomLoops, SchedulesPreserveResults) {
  int accepted_count = 0;
  for (const std::string& text : read_programs(KILN_RANDOM_LOOPS)) {
    std::vector<int> memory;
    const Func func = Kernel::parse({text}).specialize(make_arguments(memory));
    Schedule s(func);
    for (int i = 0; i < 12; ++i) accepted_count += static_cast<int>(try_random_primitive(s));
    const std::vector<int> expected = compute_outputs(func, "interpreter");
    EXPECT_TRUE(compute_outputs(func, "cpu") == expected) << text;
    EXPECT_TRUE(compute_outputs(s.func(), "cpu") == expected) << s.text();
  }
  EXPECT_GT(accepted_count, 40);
}

}  // namespace
}  // namespace kiln
