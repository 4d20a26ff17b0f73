#include "ir/printer.h"

#include "ir/function_printer.h"
#include "support/overloaded.h"

namespace kiln::ir {

std::string format_callee(std::string_view name, const std::vector<Immediate>& immediates,
                          const std::function<std::string(DType)>& format_dtype) {
  const auto format_immediate = [&](const Immediate& immediate) {
    return match(
        immediate, [](Op op) { return fmt::format("'{}'", get_reduction_symbol(op)); },
        [&](DType dtype) { return format_dtype ? format_dtype(dtype) : std::string(get_dtype_name(dtype)); },
        [](auto number) { return fmt::to_string(number); });
  };
  return immediates.empty() ? std::string(name) : fmt::format("{}<{}>", name, join(immediates, format_immediate));
}

std::string_view get_role_name(ParamRole role) {
  constexpr std::string_view names[] = {"input", "output", "inout"};
  return names[static_cast<int>(role)];
}

std::string_view get_jump_keyword(Jump jump) {
  constexpr std::string_view keywords[] = {"break", "continue", "return"};
  return keywords[static_cast<int>(jump)];
}

std::string_view get_atomic_op_name(AtomicOp op) {
  constexpr std::string_view names[] = {"add", "max", "min", "exchange", "cas"};
  return names[static_cast<int>(op)];
}

std::string_view get_launch_index_name(LaunchIndex::Kind kind) {
  constexpr std::string_view names[] = {"block_idx", "block_num", "thread_idx", "block_dim", "shared_bytes"};
  return names[static_cast<int>(kind)];
}

std::string_view get_primitive_name(Primitive primitive) {
  constexpr std::string_view names[] = {"sync_threads", "sync_warp",    "sync_grid", "shuffle",  "shuffle_up",
                                        "shuffle_down", "shuffle_xor",  "ballot",    "warp_any", "warp_all",
                                        "extern",       "sync_cluster", "reduce"};
  return names[static_cast<int>(primitive)];
}

std::string to_string(const Function& function) { return FunctionPrinter().print_function(function); }

}  // namespace kiln::ir
