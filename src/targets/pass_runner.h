// Runs passes in sequence. KILN_VERIFY=1 verifies the result of each, and KILN_DEBUG=1 also times and prints it.
#pragma once

#include "ir/printer.h"
#include "ir/verifier.h"
#include "support/stopwatch.h"
#include "values/bufferize.h"
#include "values/build_values.h"
#include "values/printer.h"
#include "values/verifier.h"

namespace kiln::targets {

class PassRunner {
 public:
  explicit PassRunner(ir::Function function) : function_(std::move(function)) {}

  /// Runs `pass`, which returns either the new body or a whole function.
  template <class Pass, class... Settings>
  void operator()(std::string_view name, const Pass& pass, const Settings&... settings) {
    set_result(pass(function_, settings...));
    end_pass(name, function_);
  }

  /// Converts the function to the value form and bufferizes it. If `policy` is null, every tile is stored.
  void bufferize(values::RecomputePolicy* policy) {
    const values::Function value_form = values::build_values(function_);
    end_pass("build_values", value_form);
    function_ = values::bufferize(value_form, policy);
    end_pass("bufferize", function_);
  }

  [[nodiscard]] const ir::Function& function() const { return function_; }

  ir::Function take_verified_function() {
    ir::verify_function(function_, "lowering");
    return std::move(function_);
  }

 private:
  template <class FunctionType>
  void end_pass(std::string_view name, const FunctionType& result) {
    if (should_verify_) verify_function(result, name);
    stopwatch_.record_lap(name, [&] { return to_string(result); });
  }

  void set_result(ir::Block body) { function_.body = std::move(body); }
  void set_result(ir::Function function) { function_ = std::move(function); }

  ir::Function function_;
  bool should_verify_ = is_debugging() || get_env_integer("KILN_VERIFY", 0, 1) == 1;
  Stopwatch stopwatch_;
};

}  // namespace kiln::targets
