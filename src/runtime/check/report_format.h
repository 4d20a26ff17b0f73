// Formatting helpers for the diagnostics of both checkers.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "kiln/launch.h"
#include "runtime/check/shadow_memory.h"
#include "runtime/thread_code.h"

namespace kiln::runtime {

inline std::string_view get_access_verb(AccessKind access_kind) {
  constexpr std::string_view verbs[] = {"writes", "reads", "atomically writes", "atomically reads"};
  return verbs[static_cast<int>(access_kind)];
}

/// Formats `linear_index` as coordinates within `extents`, omitting trailing axes of extent 1: "5", "(5, 1)".
inline std::string format_coordinates(const Extents& extents, std::int64_t linear_index) {
  const Extents coordinates{linear_index % extents[0], linear_index / extents[0] % extents[1],
                            linear_index / extents[0] / extents[1]};
  if (extents[1] == 1 && extents[2] == 1) return fmt::to_string(linear_index);
  return fmt::format("({})", fmt::join(std::span(coordinates).first(extents[2] == 1 ? 2 : 3), ", "));
}

/// Returns a description such as "thread 3 of block (0, 1)" for the linear indices `block` and `thread`.
inline std::string describe_thread(const Grid& grid, std::int64_t block, unsigned thread) {
  return fmt::format("thread {} of block {}", format_coordinates(*grid.threads, thread),
                     format_coordinates(grid.blocks, block));
}

inline void add_caller_note(Diagnostic& error, const Probe& probe) {
  if (probe.kernel_loc.file) error.notes.push_back(make_remark(probe.kernel_loc, "called from here"));
}

inline Diagnostic make_probe_error(std::string kind, const Probe& probe, std::string message) {
  Diagnostic error{std::move(kind), make_remark(probe.loc, std::move(message))};
  add_caller_note(error, probe);
  return error;
}

inline void add_probe_note(Diagnostic& error, const Probe& probe, std::string message) {
  error.notes.push_back(make_remark(probe.loc, std::move(message)));
  add_caller_note(error, probe);
}

}  // namespace kiln::runtime
