// The cache of a kernel's specializations, and the lookup of one for a call.
#include <algorithm>
#include <utility>

#include "driver/func_state.h"
#include "frontend/define_function.h"
#include "frontend/elaborate.h"
#include "frontend/module.h"
#include "frontend/semantics/value.h"
#include "frontend/syntax/lexer.h"
#include "frontend/syntax/parser.h"
#include "support/global_lock.h"
#include "support/large_stack.h"
#include "support/stopwatch.h"

namespace kiln {
namespace {

/// The cache capacity. The least recently used specialization is evicted and its code unloaded.
constexpr std::size_t max_specializations = 256;

/// Returns whether the arguments `a` and `b` of one parameter produce the same specialization.
bool has_same_specialization(const Argument& a, const Argument& b, const Declaration& declaration) {
  if (a.index() != b.index()) return false;
  if (const auto* array = std::get_if<ArrayView>(&a)) {
    const auto& other_array = std::get<ArrayView>(b);
    return array->dtype == other_array.dtype &&
           (array->rank == other_array.rank || declaration.kind == Declaration::Kind::Flat);
  }
  const Number* number = std::get<Constant>(a).as<Number>();
  const Number* other_number = std::get<Constant>(b).as<Number>();
  if (number == nullptr || other_number == nullptr || declaration.kind == Declaration::Kind::Constant) {
    return std::get<Constant>(a) == std::get<Constant>(b);
  }
  return number->dtype == other_number->dtype && number->weak == other_number->weak;
}

struct Specialization {
  Func func;
  std::vector<Argument> sample;
  std::vector<frontend::Elaboration::UnitAxis> unit_axes;
  std::vector<std::pair<Constant::Function, std::uint64_t>> scope_versions;
  std::atomic<std::uint64_t> last_use;

  [[nodiscard]] bool matches_arguments(Arguments arguments, const Definition& definition) const {
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (!has_same_specialization(arguments[i], sample[i], definition.declarations[i])) return false;
    }
    return std::ranges::all_of(unit_axes, [&](const auto& unit_axis) {
      return (std::get<ArrayView>(arguments[unit_axis.argument_index]).shape[unit_axis.axis] == 1) == unit_axis.is_unit;
    });
  }

  [[nodiscard]] bool is_up_to_date() const {
    return std::ranges::all_of(scope_versions,
                               [](const auto& entry) { return entry.first->scope->get_version() == entry.second; });
  }
};

std::shared_ptr<Specialization> create_specialization(const Constant::Function& definition, Arguments arguments) {
  return ensure_sufficient_stack([&] {
    Stopwatch stopwatch;
    frontend::Elaboration elaboration = frontend::elaborate_function(definition, arguments);
    stopwatch.record_lap("front end");
    schedule::check_annotations(elaboration.function);
    std::vector<std::pair<Constant::Function, std::uint64_t>> versions;
    for (const Constant::Function& dependency : elaboration.definitions) {
      if (!dependency->is_library) versions.emplace_back(dependency, dependency->scope->get_version());
    }
    const Func func(std::make_shared<Func::State>(std::move(elaboration.function), arguments));
    return std::shared_ptr<Specialization>(new Specialization{
        func, {arguments.begin(), arguments.end()}, std::move(elaboration.unit_axes), std::move(versions), 0});
  });
}

Constant::Function parse_definition(SourceText source, std::shared_ptr<Scope> scope, JitOptions options) {
  return ensure_sufficient_stack([&] {
    const auto file = syntax::make_source_file(std::move(source));
    return frontend::define_function(file, syntax::parse_function(file), std::move(scope), options);
  });
}

}  // namespace

struct Kernel::State {
  Constant::Function definition;
  std::vector<std::shared_ptr<Specialization>> specializations;
  std::atomic<std::uint64_t> generation;  ///< The number of specializations created so far.

  std::shared_ptr<Specialization> find_specialization(Arguments arguments) const {
    const std::shared_lock lock(get_global_lock(GlobalLock::Caches));
    const auto it = std::ranges::find_if(
        specializations, [&](const auto& entry) { return entry->matches_arguments(arguments, *definition); });
    return it == specializations.end() ? nullptr : *it;
  }

  void replace_specialization(const std::shared_ptr<Specialization>& stale_entry,
                              const std::shared_ptr<Specialization>& new_entry) {
    // Destroyed after the lock is released, since unloading code is slow.
    std::shared_ptr<Specialization> evicted_entry;
    const std::unique_lock lock(get_global_lock(GlobalLock::Caches));
    ++generation;
    std::erase(specializations, stale_entry);
    if (specializations.size() == max_specializations) {
      evicted_entry = std::ranges::min(specializations, {}, [](const auto& entry) { return entry->last_use.load(); });
      std::erase(specializations, evicted_entry);
    }
    specializations.insert(specializations.begin(), new_entry);
  }

  std::shared_ptr<Specialization> get_specialization(Arguments arguments) {
    std::shared_ptr<Specialization> specialization = find_specialization(arguments);
    if (!specialization || !specialization->is_up_to_date()) {
      const auto new_entry = create_specialization(definition, arguments);
      replace_specialization(std::exchange(specialization, new_entry), new_entry);
    }
    specialization->last_use.store(generation.load(std::memory_order_relaxed), std::memory_order_relaxed);
    return specialization;
  }
};

Kernel::Kernel(Constant::Function definition) : state_(std::make_shared<State>()) {
  state_->definition = std::move(definition);
}

Kernel::Kernel(SourceText source, std::shared_ptr<Scope> scope, JitOptions options)
    : Kernel(parse_definition(std::move(source), std::move(scope), options)) {}

Kernel Kernel::parse(SourceText source, const std::optional<std::string>& name) {
  return ensure_sufficient_stack(
      [&] { return Kernel(frontend::read_function(syntax::make_source_file(std::move(source)), name)); });
}

const std::string& Kernel::name() const { return state_->definition->function.name; }
const std::vector<Parameter>& Kernel::parameters() const { return state_->definition->parameters; }
Constant Kernel::as_constant() const { return state_->definition; }

Constant Kernel::evaluate_expression(std::string expression) const {
  return ensure_sufficient_stack([&]() -> Constant {
    if (const auto dtype = parse_dtype(expression)) return *dtype;
    if (expression == "inf" || expression == "-inf" || expression == "nan") return std::stod(expression);
    const auto file = syntax::make_source_file({std::move(expression), "<argument>"});
    return frontend::evaluate_constant(syntax::parse_expression(file), file, *state_->definition->scope);
  });
}

std::string describe_constant(const Constant& value) { return describe_value(frontend::to_value(value)); }

Constant parse_constant(std::string expression) {
  static const auto& empty_kernel = *new Kernel(Kernel::parse({"def _(): pass"}));
  return empty_kernel.evaluate_expression(std::move(expression));
}

Func Kernel::specialize(Arguments arguments) const {
  return ensure_sufficient_stack([&] {
    std::vector<Argument> storage;
    arguments = append_default_arguments(name(), parameters(), arguments, storage);
    Func func = specialize_for_launch(arguments);
    func.sample_arguments_ = std::make_shared<const Func::SampleArguments>(func.state().make_sample(arguments));
    return func;
  });
}

Func Kernel::specialize_for_launch(Arguments arguments) const {
  std::vector<Argument> storage;
  arguments = append_default_arguments(name(), parameters(), arguments, storage);
  return state_->get_specialization(arguments)->func;
}

Func Kernel::specialize_as_declared() const {
  return ensure_sufficient_stack([&] {
    return Func(std::make_shared<Func::State>(frontend::elaborate_function(state_->definition, std::nullopt).function,
                                              std::nullopt));
  });
}

void Kernel::launch(Grid grid, Arguments arguments, Host* host) const {
  std::vector<Argument> storage;
  arguments = append_default_arguments(name(), parameters(), arguments, storage);
  state_->get_specialization(arguments)->func.launch(grid, arguments, host);
}

}  // namespace kiln
