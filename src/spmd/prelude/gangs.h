// Linked into every thread kernel: the loop over a block's gangs, and the builtins of code that runs one lane at a
// time.
#pragma once

#include "runtime/thread_abi.h"

using namespace kiln::abi;

extern "C" {

// `link_support` defines these constants.
extern const unsigned kiln_lanes, kiln_fixed_threads, kiln_suspends, kiln_spins, kiln_checks;
extern const Word kiln_local_bytes, kiln_frame_bytes;
/// Runs the gang that starts at `first_thread` until it suspends or finishes, and returns its new state.
unsigned kiln_gang(Block* block, unsigned first_thread, unsigned thread_count, char* locals, char* saved_values,
                   unsigned state);

unsigned kiln_run_block(Block* block, unsigned resume_reason) {
  const unsigned thread_count =
      kiln_fixed_threads != 0 ? kiln_fixed_threads : block->threads[0] * block->threads[1] * block->threads[2];
  unsigned* const states = block->states;
  char* const frames = block->frames;
  for (resume_reason = kiln_suspends != 0 ? resume_reason : NotStarted;;) {
    unsigned wait_reasons = 0;
    for (unsigned gang = 0; gang * kiln_lanes < thread_count; ++gang) {
      char* frame = frames + (kiln_suspends * kiln_frame_bytes * gang);
      unsigned state = resume_reason == NotStarted ? NotStarted : states[gang];
      if ((state & resume_reason) != 0)
        state = kiln_gang(block, gang * kiln_lanes, thread_count, frame, frame + kiln_local_bytes, state);
      if (kiln_suspends != 0) states[gang] = state;
      wait_reasons |= state;
    }
    if (kiln_suspends == 0) return 0;
    if (kiln_spins != 0 && (wait_reasons & Yielded) != 0) return Yielded;
    resume_reason = (wait_reasons & Yielded) != 0 ? Yielded : AtBarrier;
    if (kiln_checks != 0 && resume_reason == AtBarrier) kiln_observe_barrier();
    if ((wait_reasons & resume_reason) == 0) return wait_reasons & AtGridBarrier;
  }
}

Block* __kiln_block() { return kiln_current_block(); }
char* __kiln_shared() { return kiln_current_block()->shared; }
unsigned __kiln_thread() { return kiln_current_block()->thread; }
unsigned __kiln_lane() { return __kiln_thread() % warp_size; }
void __kiln_fence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
void __kiln_observe(int probe, Word a, Word b, Word c) { kiln_observe(probe, __kiln_thread(), 1, &a, &b, &c); }

void kiln_record_progress(Block* block, unsigned has_progressed) { block->has_progressed |= has_progressed; }
void __kiln_progress(bool /*has_progressed*/) {}  // Only a thread that is about to fail calls this form.

void __kiln_spend(Block* block, int cost) {
  block->poll_budget -= cost;
  if (block->poll_budget >= 0) [[likely]]
    return;
  block->poll_budget = initial_poll_budget;
  kiln_poll();
}

void __kiln_check_stack(Block* block) {
  if (__builtin_frame_address(0) < block->stack_limit) kiln_stack_overflow();
  __kiln_spend(block, 1);
}
}
