// The reference interpreter as a device.
#include "interp/interpreter.h"
#include "ir/printer.h"
#include "ir/traverse.h"
#include "passes/widen_accumulators.h"
#include "runtime/processor.h"
#include "targets/cuda/pipeline.h"
#include "targets/target.h"

namespace kiln {
namespace {

class InterpretedExecutable final : public Executable {
 public:
  InterpretedExecutable(const ir::Function& function, const runtime::Variant& variant) : function_(function) {
    // Widening accumulators is the only language rule that is defined as a rewrite.
    ir::Rewriter alias_rewriter;
    for (std::size_t i = 0; i < function.params.size(); ++i) {
      const ir::ArrayParam* array = function.params[i].as_array();
      const ir::ArrayParam* aliased_array = function.params[variant.layouts[i].same_as.value_or(i)].as_array();
      if (array != aliased_array && array->is_flat == aliased_array->is_flat)
        alias_rewriter.add_replacement(array->buffer, aliased_array->buffer);
    }
    function_.body = alias_rewriter.visit_block(function.body);
    function_.body = passes::widen_accumulators(function_);
  }

  void run(Grid grid, Arguments arguments, Host& host, runtime::Statistics& /*statistics*/) const override {
    std::vector<Argument> kernel_arguments(arguments.begin(), arguments.end());
    for (std::size_t i = 0; i < kernel_arguments.size(); ++i) {
      const ir::ArrayParam* array = function_.params[i].as_array();
      if (array != nullptr && array->is_flat)
        kernel_arguments[i] = runtime::flatten_view(std::get<ArrayView>(kernel_arguments[i]));
    }
    if (function_.uses_threads) cuda::check_resources(function_, grid);
    const runtime::DefaultFloatMode float_mode;
    interp::interpret_function(function_, grid, kernel_arguments, host);
  }

 private:
  ir::Function function_;
};

struct InterpreterTarget final : Target {
  [[nodiscard]] TargetKind kind() const override { return TargetKind::Interpreter; }
  [[nodiscard]] std::string_view name() const override { return "interpreter"; }

  [[nodiscard]] std::string generate_source(const ir::Function& function, const runtime::Variant& /*variant*/,
                                            Arguments /*sample*/) const override {
    return ir::to_string(function);
  }

  [[nodiscard]] std::unique_ptr<Executable> compile(const ir::Function& function, const runtime::Variant& variant,
                                                    std::shared_ptr<Linkage> /*linkage*/) const override {
    return std::make_unique<InterpretedExecutable>(function, variant);
  }
};

}  // namespace

const Target& get_interpreter_target() {
  static const InterpreterTarget target;
  return target;
}

}  // namespace kiln
