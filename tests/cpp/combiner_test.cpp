// Reductions and scans with a combiner that is associative but not commutative.
#include <gmock/gmock.h>

#include "driver/func_state.h"
#include "ir/build.h"
#include "ir/traverse.h"
#include "kiln/kiln.h"

namespace kiln {
namespace {

/// Replaces the combiner of each reduction and scan with one that selects the last nonzero element.
struct KeepLastNonzero final : ir::Rewriter {
  ir::Expr visit_expr(const ir::Expr& expr) override {
    const ir::Var left("left", DType::Int64);
    const ir::Var right("right", DType::Int64);
    const ir::Combiner combiner{left, right, select(equal(right, ir::index(0)), left, right), ir::index(0)};
    if (const auto* node = expr.as<ir::Reduce>()) return make_expr(ir::Reduce{combiner, node->tile, node->axes});
    if (const auto* node = expr.as<ir::Scan>()) return make_expr(ir::Scan{combiner, node->tile, node->axis});
    return rebuild_node(expr);
  }
};

class Combiner : public testing::TestWithParam<const char*> {};

TEST_P(Combiner, PreservesElementOrder) {
  constexpr std::int64_t length = 200;
  std::vector<std::int64_t> x(length);
  std::vector<std::int64_t> expected(length);
  for (std::int64_t i = 1; i < length; ++i) {
    x[i] = i % 13 == 0 ? 1000 - i : 0;
    expected[i] = x[i] != 0 ? x[i] : expected[i - 1];
  }
  ir::Function function = Func::parse(R"(
def f(x: kiln.Var[(200,), "int64", "input"], y: kiln.Var[(200,), "int64"], z: kiln.Var[(1,), "int64"]):
    y[:] = kiln.cumsum(x, axis=0)
    z[0] = kiln.sum(x)
)")
                              .state()
                              .function;
  function.body = KeepLastNonzero().visit_block(function.body);
  const Func func(std::make_shared<Func::State>(std::move(function), std::nullopt));
  EXPECT_THAT(func.text(), testing::HasSubstr("kiln.associative_scan(lambda left, right: kiln.where("));

  std::vector<std::int64_t> y(length);
  std::int64_t z = 0;
  const DeviceScope scope{Device(GetParam())};
  func(ArrayView(x.data(), {length}), ArrayView(y.data(), {length}), ArrayView(&z, {1}));
  EXPECT_EQ(y, expected);
  EXPECT_EQ(z, expected.back());
}

INSTANTIATE_TEST_SUITE_P(Devices, Combiner, testing::Values("interpreter", "cpu", "cuda-sim", "npu-sim"));

}  // namespace
}  // namespace kiln
