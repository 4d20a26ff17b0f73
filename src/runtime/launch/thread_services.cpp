// The services of runtime/thread_abi.h.
#include <chrono>

#include "runtime/check/report_format.h"
#include "runtime/device_printf.h"
#include "runtime/launch/running_block.h"
#include "runtime/launch/thread_launch.h"

namespace kiln::runtime {
namespace {

[[noreturn]] void throw_thread_error(const SourceLoc& loc, const std::string& kind, std::string message) {
  const RunningBlock& block = *current_block;
  unsigned thread = block.thread;
  if (const unsigned x = block.threads[0], y = block.threads[1]; block.launch->code.is_block_transposed)
    thread = (thread / (x * y) * (x * y)) + (thread % y * x) + (thread / y % x);
  const std::string thread_description = describe_thread(block.launch->grid, get_linear_block_index(block), thread);
  throw KernelError(
      Diagnostic{kind, make_remark(loc, std::move(message)), {make_remark({}, "in " + thread_description)}});
}

}  // namespace

void* find_thread_service(std::string_view name) {
#define KILN_SERVICE(function) \
  if (name == #function) return reinterpret_cast<void*>(abi::function)
  KILN_SERVICE(kiln_current_block);
  KILN_SERVICE(kiln_poll);
  KILN_SERVICE(kiln_vprintf);
  KILN_SERVICE(kiln_clock);
  KILN_SERVICE(kiln_execute);
  KILN_SERVICE(kiln_encode_float);
  KILN_SERVICE(kiln_compute_rounded);
  KILN_SERVICE(kiln_invalid_local_access);
  KILN_SERVICE(kiln_report);
  KILN_SERVICE(kiln_fail);
  KILN_SERVICE(kiln_assertion_failed);
  KILN_SERVICE(kiln_divergent_warp);
  KILN_SERVICE(kiln_stack_overflow);
  KILN_SERVICE(kiln_observe);
  KILN_SERVICE(kiln_observe_barrier);
#undef KILN_SERVICE
  return nullptr;
}

}  // namespace kiln::runtime

namespace kiln::abi {

using runtime::current_block;
using runtime::run_or_exit_kernel;
using runtime::ThreadLaunch;

Block* kiln_current_block() { return current_block; }

void kiln_poll() {
  run_or_exit_kernel([](ThreadLaunch& launch) {
    if (!current_block->worker->services->poll(current_block->worker)) launch.has_failed = true;
  });
}

int kiln_vprintf(const char* format, const char* values) {
  int count = 0;
  run_or_exit_kernel(
      [&](ThreadLaunch& launch) { launch.host.write(runtime::format_as_printf(format, values, count)); });
  return count;
}

Word kiln_clock() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

void kiln_execute(int probe, unsigned first, Word lanes, const unsigned* operands, unsigned* results) {
  run_or_exit_kernel([&](ThreadLaunch& launch) {
    const runtime::ThreadCode& code = launch.code;
    (*current_block->running_cluster.state)
        ->execute({code, launch.grid, *current_block, launch.checker.get(), probe,
                   code.instructions[code.probes[probe].instruction_index], first, static_cast<std::uint32_t>(lanes),
                   operands, results});
  });
}

Word kiln_encode_float(double high, double low, int bits, int exponent_bits, int mantissa_bits, int rounding,
                       int saturates) {
  const runtime::PtxType type{runtime::PtxType::Kind::Float, bits, exponent_bits, mantissa_bits};
  const long double value = low != 0 ? static_cast<long double>(high) + low : high;
  return static_cast<Word>(encode_float(type, value, static_cast<runtime::Rounding>(rounding), saturates != 0));
}

double kiln_compute_rounded(int operation, int rounding, int is_float32, double a, double b, double c) {
  return compute_rounded(static_cast<runtime::RoundedOperation>(operation), static_cast<runtime::Rounding>(rounding),
                         is_float32 != 0, a, b, c);
}

void kiln_report(int site, const Word* values) {
  run_or_exit_kernel([&](ThreadLaunch& launch) { launch.host.write(launch.code.sites[site].format(values)); });
}

void kiln_fail(int site, const Word* values) {
  run_or_exit_kernel([&](ThreadLaunch& launch) {
    const runtime::Site& failed_site = launch.code.sites[site];
    runtime::throw_thread_error(failed_site.loc, failed_site.kind, failed_site.format(values));
  });
  __builtin_unreachable();
}

void kiln_assertion_failed(int probe, const char* condition) {
  run_or_exit_kernel([&](ThreadLaunch& launch) {
    runtime::throw_thread_error(launch.code.probes[probe].loc, "assertion-failed",
                                fmt::format("`{}` failed", condition));
  });
  __builtin_unreachable();
}

void kiln_invalid_local_access(int probe, Word offset) {
  run_or_exit_kernel([&](ThreadLaunch& launch) {
    const Word zero = 0;
    if (launch.checker) launch.checker->observe(probe, current_block->thread, 1, {&offset, &zero, &zero});
    runtime::throw_thread_error(launch.code.probes[probe].loc, "out-of-bounds", "an access is outside its local array");
  });
  __builtin_unreachable();
}

void kiln_divergent_warp(int probe) {
  run_or_exit_kernel([&](ThreadLaunch& launch) {
    runtime::throw_thread_error(
        launch.code.probes[probe].loc, "divergent-warp",
        "this warp operation needs lanes that are at another call, or at another iteration of this "
        "call; on the CPU all lanes of a mask must reach the same call together, so move it out of the branches");
  });
  __builtin_unreachable();
}

void kiln_stack_overflow() {
  run_or_exit_kernel([](ThreadLaunch&) {
    runtime::throw_thread_error(
        {}, "stack-overflow", fmt::format("recursion exceeded the stack limit of {} bytes", runtime::max_stack_bytes));
  });
  __builtin_unreachable();
}

void kiln_observe(int probe, unsigned first, Word lanes, const Word* a, const Word* b, const Word* c) {
  run_or_exit_kernel([&](ThreadLaunch& launch) {
    // An unchecked launch may call instrumented code through a function pointer.
    if (launch.checker) launch.checker->observe(probe, first, lanes, {a, b, c});
  });
}

void kiln_observe_barrier() {
  run_or_exit_kernel([](ThreadLaunch& launch) { launch.checker->release_barrier(); });
}

}  // namespace kiln::abi
