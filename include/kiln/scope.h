// The interface through which a host language resolves the free names of a kernel.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "kiln/constant.h"

namespace kiln {

/// Resolves global and closure names. Kiln calls it only from `Kernel`'s constructor and `Kernel::specialize`, on the
/// caller's thread.
class Scope {
 public:
  virtual ~Scope() = default;

  /// Returns the value of the dotted name `path`, such as {"config", "eps"}, or nullopt if it is undefined.
  virtual std::optional<Constant> lookup(std::span<const std::string> path) = 0;

  /// Returns a number that changes whenever a value that `lookup` returned has changed.
  virtual std::uint64_t get_version() { return 0; }

  /// Return the value of a parameter's annotation or default, if the host has already evaluated it. On nullopt, Kiln
  /// evaluates the source text. `kiln.Var[a, b]` is the list {Symbol{"kiln.Var"}, a, b}.
  virtual std::optional<Constant> get_annotation(const std::string& /*parameter*/) { return std::nullopt; }
  virtual std::optional<Constant> get_default_value(const std::string& /*parameter*/) { return std::nullopt; }
};

}  // namespace kiln
