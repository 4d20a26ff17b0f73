// The ABI between compiled thread kernels and the runtime. Kernels include this header too.
#pragma once

#include "runtime/abi.h"

namespace kiln::abi {

/// The padding before and after shared memory and the frames, which inactive lanes of a vector access may touch.
inline constexpr int padding_bytes = 1024;
inline constexpr int warp_size = 32;
inline constexpr int initial_poll_budget = 1 << 14;

/// A 32-bit shared address is an offset into the window of a cluster, in which each block has this many bytes.
inline constexpr unsigned block_window_bytes = 1U << 24;
/// The shared address of a block's first byte, as on a GPU. Its generic address has the same alignment.
inline constexpr int first_shared_address = 1024;

/// The state of the block that one core is running. Its threads run in gangs, each a few vectors wide.
struct Block {
  const char* arguments;
  char* shared;
  char* cluster_window;  ///< The generic address of shared address zero.
  /// Each gang's local arrays and the values that are live across a barrier. Gangs that never suspend share one frame.
  char* frames;
  char* frames_end;
  unsigned* states;  ///< Each gang's resume point and `Wait` reason.
  const char* stack_limit;
  unsigned index[3], grid[3], threads[3], cluster[3];
  unsigned cluster_rank;
  unsigned dynamic_shared_bytes;
  unsigned thread;          ///< The index of the running thread, in code that executes one lane at a time.
  int poll_budget;          ///< Loops decrement it, and poll the host when it becomes negative.
  unsigned has_progressed;  ///< Set when a spin loop exits or changes any state, so that it is not deadlocked.
};

/// The reason why a gang is suspended. It is the low `wait_bits` bits of its state, which is zero after it finishes.
enum Wait : unsigned { NotStarted = 1, Yielded = 2, AtBarrier = 4, AtGridBarrier = 8 };
inline constexpr unsigned wait_bits = 4;

/// Resumes the gangs whose wait reason is `resume_reason`, and runs the block until it depends on other blocks.
/// Returns `AtGridBarrier`, `Yielded` in a kernel that spins, or zero if the block has finished.
using BlockEntry = unsigned (*)(Block* block, unsigned resume_reason);

// The runtime's services. A service that ends the launch does not return.
extern "C" {
Block* kiln_current_block();
void kiln_poll();
int kiln_vprintf(const char* format, const char* values);
Word kiln_clock();
/// Executes the PTX instruction at `probe` in threads `first + i`, for each bit `i` of `lanes`. Slot `s` of lane `i` is
/// element `s * warp_size + i` of `operands` or `results`.
void kiln_execute(int probe, unsigned first, Word lanes, const unsigned* operands, unsigned* results);
/// Calls `runtime::encode_float` on `high + low`, for a type with the given fields.
Word kiln_encode_float(double high, double low, int bits, int exponent_bits, int mantissa_bits, int rounding,
                       int saturates);
/// Calls `runtime::compute_rounded`.
double kiln_compute_rounded(int operation, int rounding, int is_float32, double a, double b, double c);
/// Prints the message of the kernel language's `site`. `kiln_fail` raises it as an error instead.
void kiln_report(int site, const Word* values);
[[noreturn]] void kiln_fail(int site, const Word* values);
[[noreturn]] void kiln_assertion_failed(int probe, const char* condition);
/// Reports an access at the byte `offset` of a local array, which is out of bounds or misaligned.
[[noreturn]] void kiln_invalid_local_access(int probe, Word offset);
[[noreturn]] void kiln_divergent_warp(int probe);
[[noreturn]] void kiln_stack_overflow();
/// Reports an event of threads `first + i` to the checker, for each bit `i` of `lanes`. `Probe::Kind` defines a, b, c.
void kiln_observe(int probe, unsigned first, Word lanes, const Word* a, const Word* b, const Word* c);
/// Tells the checker that every unfinished gang is waiting at a barrier.
void kiln_observe_barrier();
}

}  // namespace kiln::abi
