#include <gmock/gmock.h>

#include "driver/func_state.h"
#include "ir/build.h"
#include "values/build_values.h"
#include "values/verifier.h"

namespace kiln::values {
namespace {

class ValueVerifier : public testing::Test {
 protected:
  void expect_error(const std::string& text) const {
    EXPECT_THAT([&] { verify_function(function, "the test"); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(text)));
  }

  Function function = build_values(Func::parse(R"(
def f(x: kiln.Var[("n",), "float32"]):
    a = x + 1
    for i in range(n):
        a = a * 2
    x[:] = a
)")
                                       .state()
                                       .function);
  std::vector<Instruction>& instructions = function.body.instructions;
  Loop& loop = std::get<Loop>(instructions.at(1).kind);
};

TEST_F(ValueVerifier, AcceptsBuilderOutput) { EXPECT_NO_THROW(verify_function(function, "the test")); }

TEST_F(ValueVerifier, RejectsRedefinition) {
  instructions.push_back(instructions[0]);
  expect_error("`a` is defined twice");
}

TEST_F(ValueVerifier, RejectsUseOutsideRegion) {
  instructions.push_back({Define{ir::Var("j", DType::Int64), loop.header->index}});
  expect_error("`i` is not visible");
}

TEST_F(ValueVerifier, RejectsMissingOperand) {
  loop.body.exit.operands.clear();
  expect_error("operand count of an exit");
}

TEST_F(ValueVerifier, RejectsOperandTypeMismatch) {
  loop.body.exit.operands = {loop.header->index};
  expect_error("does not have the type");
}

TEST_F(ValueVerifier, RejectsAssignment) {
  instructions.push_back({Effect{ir::Assign{loop.carried_values[0].result, loop.carried_values[0].initial_value}}});
  expect_error("an effect is an assignment");
}

}  // namespace
}  // namespace kiln::values
