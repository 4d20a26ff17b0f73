#include <algorithm>

#include "driver/func_state.h"
#include "driver/launch_device.h"
#include "frontend/elaborate.h"
#include "frontend/module.h"
#include "frontend/semantics/value.h"
#include "frontend/syntax/lexer.h"
#include "frontend/tensors/state.h"
#include "ir/build.h"
#include "ir/printer.h"
#include "ir/traverse.h"
#include "runtime/launch_limits.h"
#include "support/global_lock.h"
#include "support/large_stack.h"
#include "support/number.h"
#include "support/text.h"
#include "targets/compute_signature.h"
#include "targets/launch_sizes.h"

namespace kiln {
namespace {

using runtime::ParameterConstraint;
using targets::compute_signature;

runtime::Variant make_row_major_variant(const ir::Function& function) {
  runtime::Variant variant;
  for (const ir::Param& param : function.params) {
    runtime::Layout& layout = variant.layouts.emplace_back();
    if (param.as_array() != nullptr && !param.as_array()->shape.empty())
      layout.unit_axis = param.as_array()->shape.size() - 1;
  }
  return variant;
}

void check_limits(const Func::State& state, const Grid& grid, Arguments arguments) {
  targets::LaunchSizeSubstituter sizes(state.function, grid, arguments);
  if (auto limit_error = state.limits.find_exceeded_limit(sizes)) throw LaunchError(*std::move(limit_error));
}

bool has_function(const Constant& constant) {
  const auto* items = constant.as<Constant::List>();
  return items != nullptr ? std::ranges::any_of(*items, has_function) : constant.as<Constant::Function>() != nullptr;
}

void check_constants(const Func::State& state, Arguments arguments) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const auto* constant_param = std::get_if<ir::ConstantParam>(&state.function.params[i].kind);
    if (constant_param == nullptr) continue;
    const auto* actual_value = std::get_if<Constant>(&arguments[i]);
    const auto& sample = state.first_sample.arguments;
    const Constant& expected_value = sample.empty() ? get_omitted_constant_marker() : std::get<Constant>(sample[i]);
    if (actual_value != nullptr && (*actual_value == expected_value || *actual_value == get_omitted_constant_marker()))
      continue;
    const std::string actual_text = actual_value != nullptr ? frontend::format_constant(*actual_value) : "an array";
    // A loaded or parsed Func knows its function arguments only by name, which does not identify them.
    if (expected_value == get_omitted_constant_marker() && actual_text == constant_param->text &&
        actual_value != nullptr && !has_function(*actual_value))
      continue;
    throw_error<LaunchError>(
        state.function.params[i].loc, "wrong-constant",
        "this function was specialised with `{}` = {}, but got {}; the argument may be omitted",
        state.parameters[i].name, constant_param->text,
        actual_text == constant_param->text ? "a value with the same text that may differ" : actual_text);
  }
}

void initialize_outputs(const runtime::Signature& signature, Arguments arguments, const Device& device, Host* host) {
  if (device.target().kind() != TargetKind::Gpu) return zero_outputs(signature, arguments);
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (signature[i].zeroed) fill_array(std::get<ArrayView>(arguments[i]), make_integer(DType::Int64, 0), host);
  }
}

void check_launch_form(const ir::Function& function, const Grid& grid) {
  if (function.result_buffer) {
    throw_error(function.loc, "unsupported-syntax",
                "a launched kernel cannot return a number; write it to an array argument, or `link` `{}` to its caller",
                function.name);
  }
  if (function.uses_threads) {
    runtime::check_thread_grid(function.name, grid);
  } else if (grid.threads) {
    throw_error<LaunchError>(function.loc, "bad-grid",
                             "`{}` uses no threads, so it takes a grid without block dimensions", function.name);
  }
}

}  // namespace

const Constant& get_omitted_constant_marker() {
  static const Constant marker = Opaque{"the value that was specialised on"};
  return marker;
}

Arguments append_default_arguments(const std::string& name, const std::vector<Parameter>& parameters,
                                   Arguments arguments, std::vector<Argument>& storage) {
  if (arguments.size() == parameters.size()) return arguments;
  storage.assign(arguments.begin(), arguments.end());
  while (storage.size() < parameters.size() && parameters[storage.size()].default_value) {
    storage.emplace_back(*parameters[storage.size()].default_value);
  }
  if (storage.size() == parameters.size()) return storage;
  throw_error<LaunchError>({}, "wrong-arguments", "`{}({})` takes {}, but got {}", name,
                           join(parameters, [](const Parameter& parameter) { return parameter.name; }),
                           format_count(parameters.size(), "argument", "arguments"), arguments.size());
}

Func::State::State(ir::Function typed_function, std::optional<Arguments> sample)
    : function(std::move(typed_function)),
      signature(compute_signature(function.unscheduled_function ? *function.unscheduled_function : function)),
      limits(function) {
  ir::Rewriter identity_rewriter;
  if (auto limit_error = limits.find_exceeded_limit(identity_rewriter)) throw ScheduleError(*std::move(limit_error));
  for (const ir::Param& param : function.params) {
    const bool is_constant = std::holds_alternative<ir::ConstantParam>(param.kind);
    const ParameterConstraint& constraint = signature[parameters.size()];
    parameters.push_back({param.name, param.is_keyword_only,
                          is_constant ? get_omitted_constant_marker() : param.default_value, constraint.is_read,
                          constraint.written});
  }
  first_sample = make_sample(sample.value_or(Arguments()));
}

Func::State::State(ir::Function scheduled_function, const Func& origin)
    : State(std::move(scheduled_function), std::nullopt) {
  first_sample = origin.get_sample_arguments();
  for (runtime::Layout& layout : first_sample.variant.layouts) layout.same_as.reset();
}

Func::SampleArguments Func::State::make_sample(Arguments arguments) const {
  SampleArguments sample{
      {arguments.begin(), arguments.end()},
      arguments.empty() ? make_row_major_variant(function) : check_launch(signature, Grid(), arguments)};
  walk_exprs(function.body, [&](const ir::Expr& expr) {
    if (const auto* launch = expr.as<ir::LaunchIndex>())
      sample.variant.grid_rank = std::max(sample.variant.grid_rank, launch->axis == 0 ? 1 : 3);
  });
  return sample;
}

runtime::Variant Func::State::validate_launch(const Device& device, const Grid& grid, Arguments arguments) const {
  check_constants(*this, arguments);
  check_launch_form(function, grid);
  runtime::Variant variant = check_launch(signature, grid, arguments);
  // The size class describes the host's caches, which are irrelevant to GPUs and accelerators.
  if (variant.size != runtime::SizeClass() &&
      (device.target().runs_gpu_code() || device.target().kind() == TargetKind::Accelerator))
    variant.size = {};
  if (!limits.empty()) check_limits(*this, grid, arguments);
  return variant;
}

void Func::State::launch(const Device& device, const Grid& grid, Arguments arguments, Host* host) {
  ensure_sufficient_stack([&] {
    const runtime::Variant variant = validate_launch(device, grid, arguments);
    if (std::ranges::count(grid.blocks, 0) > 0) return;
    const Executable& compiled_code = get_executable(device.target(), variant);
    if (zeroes_outputs) initialize_outputs(signature, arguments, device, host);
    compiled_code.run(grid, arguments, Host::get_or_default(host), device.statistics());
  });
}

const ir::Function& Func::State::select_program(const runtime::Variant& variant) const {
  const bool is_aliased =
      std::ranges::any_of(variant.layouts, [](const auto& layout) { return layout.same_as.has_value(); });
  return is_aliased && function.unscheduled_function ? *function.unscheduled_function : function;
}

const Executable& Func::State::get_executable(const Target& target, const runtime::Variant& variant) {
  for (const CacheEntry* entry = cache_head_.load(std::memory_order_acquire); entry != nullptr;
       entry = entry->next_entry) {
    if (entry->target == &target && entry->variant == variant) return *entry->executable;
  }
  check_can_run(target);
  // Concurrent threads each compile the variant. This avoids holding a lock during compilation, which a fork could
  // leave locked forever in the child.
  auto new_entry = std::make_unique<CacheEntry>(
      CacheEntry{&target, variant, target.compile(select_program(variant), variant, linkage)});
  const std::unique_lock lock(get_global_lock(GlobalLock::Caches));
  new_entry->next_entry = cache_head_.load(std::memory_order_relaxed);
  cache_head_.store(new_entry.get(), std::memory_order_release);
  return *cache_entries_.emplace_back(std::move(new_entry))->executable;
}

ir::Function parse_program(const std::shared_ptr<const SourceFile>& text) {
  return frontend::elaborate_function(frontend::read_function(text, std::nullopt), std::nullopt).function;
}

std::shared_ptr<Func::State> make_func_state(ir::Function function, std::optional<ir::Function> unscheduled) {
  if (unscheduled) function.unscheduled_function = std::make_shared<const ir::Function>(*std::move(unscheduled));
  const auto has_same_parameters = [](const runtime::Signature& a, const runtime::Signature& b) {
    return std::ranges::equal(a, b, [](const ParameterConstraint& x, const ParameterConstraint& y) {
      const auto is_same_extent = [](const auto& p, const auto& q) {
        return p.fixed == q.fixed && p.same_as == q.same_as;
      };
      return std::tie(x.kind, x.dtype, x.flat) == std::tie(y.kind, y.dtype, y.flat) && x.written <= y.written &&
             std::ranges::equal(x.shape, y.shape, is_same_extent);
    });
  };
  if (function.unscheduled_function &&
      !has_same_parameters(compute_signature(function), compute_signature(*function.unscheduled_function)))
    throw_error({}, "wrong-arguments", "the scheduled and unscheduled programs have different parameters");
  return std::make_shared<Func::State>(std::move(function), std::nullopt);
}

Func Func::parse(std::string text, const std::optional<std::string>& unscheduled_text) {
  return ensure_sufficient_stack([&] {
    return Func(make_func_state(
        parse_program(syntax::make_source_file({std::move(text)})),
        unscheduled_text ? std::optional(parse_program(syntax::make_source_file({*unscheduled_text}))) : std::nullopt));
  });
}

std::optional<std::string> precompile_func(const Func& func, const Device& device) {
  const auto& [arguments, variant] = func.get_sample_arguments();
  return device.target().precompile(func.state().select_program(variant), variant, arguments, func.state().linkage);
}

JitOptions Func::options() const {
  return {state_->function.reuse_alloc, state_->function.auto_schedule, state_->function.num_warps};
}

Func Func::with_options(const JitOptions& options) const {
  return ensure_sufficient_stack([&] {
    ir::Function function = state_->function;
    frontend::set_options(function, options);
    const auto state = std::make_shared<State>(std::move(function), *this);
    state->linkage = state_->linkage;
    return Func(state);
  });
}

Func func(const std::vector<Tensor>& tensors, const std::string& name) {
  return ensure_sufficient_stack(
      [&] { return Func(std::make_shared<Func::State>(frontend::assemble_function(tensors, name), std::nullopt)); });
}

std::optional<std::string> Func::unscheduled_text() const {
  return ensure_sufficient_stack([&] {
    return state_->function.unscheduled_function ? std::optional(to_string(*state_->function.unscheduled_function))
                                                 : std::nullopt;
  });
}

std::string Func::text() const {
  return ensure_sufficient_stack([&] { return to_string(state_->function); });
}
std::string Func::source(const Device& device) const {
  return ensure_sufficient_stack([&] {
    return device.target().generate_source(state_->function, get_sample_arguments().variant,
                                           get_sample_arguments().arguments);
  });
}
std::string Func::source(std::string_view target) const {
  return source(target == "cuda" ? find_cuda_device(get_sample_arguments().arguments) : Device(target));
}
const Func::SampleArguments& Func::get_sample_arguments() const {
  return sample_arguments_ ? *sample_arguments_ : state_->first_sample;
}
bool Func::uses_threads() const { return state_->function.uses_threads; }
const std::string& Func::name() const { return state_->function.name; }
const std::vector<Parameter>& Func::parameters() const { return state_->parameters; }

void Func::launch(Grid grid, Arguments arguments, Host* host) const {
  std::vector<Argument> storage;
  arguments = append_default_arguments(name(), parameters(), arguments, storage);
  state_->launch(select_launch_device(parameters(), arguments), grid, arguments, host);
}

}  // namespace kiln
