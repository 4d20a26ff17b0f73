// The state behind a `Func` handle.
#pragma once

#include <algorithm>
#include <atomic>

#include "kiln/kernel.h"
#include "schedule/annotations.h"
#include "targets/target.h"

namespace kiln {

/// The arguments that a function was specialized on.
struct Func::SampleArguments {
  std::vector<Argument> arguments;  ///< Empty if there were none. The arrays' memory may have been freed.
  runtime::Variant variant;         ///< The variant that `Func::source` generates.
};

struct Func::State {
  /// `sample` holds the arguments that the function was specialized on, if any.
  State(ir::Function typed_function, std::optional<Arguments> sample);

  /// Creates the state for a scheduled version of `origin`.
  State(ir::Function scheduled_function, const Func& origin);

  [[nodiscard]] SampleArguments make_sample(Arguments arguments) const;

  /// Returns the variant for a launch, or throws LaunchError if it is invalid. `arguments` has one entry per parameter.
  [[nodiscard]] runtime::Variant validate_launch(const Device& device, const Grid& grid, Arguments arguments) const;
  void launch(const Device& device, const Grid& grid, Arguments arguments, Host* host);
  [[nodiscard]] const ir::Function& select_program(const runtime::Variant& variant) const;

  /// Returns the code for `variant` on `target`, compiling it on first use.
  const Executable& get_executable(const Target& target, const runtime::Variant& variant);

  const ir::Function function;
  std::vector<Parameter> parameters;
  runtime::Signature signature;
  bool zeroes_outputs = std::ranges::any_of(signature, &runtime::ParameterConstraint::zeroed);
  schedule::LaunchLimits limits;
  SampleArguments first_sample;
  std::string saved_record;          ///< The encoded record that it was loaded from, if any.
  std::shared_ptr<Linkage> linkage;  ///< The code that it is linked with, if any.

 private:
  struct CacheEntry {
    const Target* target;
    runtime::Variant variant;
    std::unique_ptr<Executable> executable;
    const CacheEntry* next_entry = nullptr;
  };

  /// The head of an insert-only linked list, which a launch reads without a lock.
  std::atomic<const CacheEntry*> cache_head_;
  std::vector<std::unique_ptr<CacheEntry>> cache_entries_;
};

/// Returns the default value of a constant parameter. It means "the value that the function was specialized on".
const Constant& get_omitted_constant_marker();

/// Parses the output of `Func::text`.
ir::Function parse_program(const std::shared_ptr<const SourceFile>& text);
/// Combines a function and its unscheduled version. Throws CompileError unless they have the same parameters.
std::shared_ptr<Func::State> make_func_state(ir::Function function, std::optional<ir::Function> unscheduled);

/// Compiles `func` for launches on `device` that match its sample arguments. Returns the cubin for a GPU.
std::optional<std::string> precompile_func(const Func& func, const Device& device);

/// Returns one argument per parameter, using `storage` if defaults must be appended. Throws LaunchError if there are
/// too many or too few `arguments`.
Arguments append_default_arguments(const std::string& name, const std::vector<Parameter>& parameters,
                                   Arguments arguments, std::vector<Argument>& storage);

}  // namespace kiln
