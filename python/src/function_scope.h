// Resolves the free names of a Python function in its closure and its globals.
#pragma once

#include <nanobind/nanobind.h>

#include <deque>

#include "kiln/scope.h"

namespace kiln::python {

namespace nb = nanobind;

/// Every method requires the GIL.
class FunctionScope final : public Scope {
 public:
  explicit FunctionScope(nb::handle function);

  std::optional<Constant> lookup(std::span<const std::string> path) override;
  std::uint64_t get_version() override;
  std::optional<Constant> get_annotation(const std::string& parameter) override;
  std::optional<Constant> get_default_value(const std::string& parameter) override;

  /// Garbage collector support. Other kernels may keep this scope alive, but after `clear` it holds no Python object.
  int traverse(visitproc visit, void* arg) const;
  void clear();

 private:
  /// A name that a specialisation depends on, and its value when it was last read.
  struct TrackedName {
    std::vector<std::string> path;
    std::vector<nb::object> names;
    nb::object cell;
    nb::object object;
    std::optional<Constant> value;
    std::string parameter;  ///< Set, with an empty `path`, if `object` is the default of this parameter.
  };

  [[nodiscard]] nb::object read_object(const TrackedName& tracked) const;
  void refresh_value(TrackedName& tracked);
  [[nodiscard]] nb::object find_entry(const char* getter_name, const std::string& key) const;

  nb::object function_, globals_;
  std::deque<TrackedName> tracked_names_;
  std::uint64_t version_ = 0;
};

}  // namespace kiln::python
