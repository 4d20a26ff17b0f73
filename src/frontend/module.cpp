#include "frontend/module.h"

#include <algorithm>
#include "frontend/define_function.h"
#include "frontend/elaborate.h"
#include "frontend/syntax/lexer.h"
#include "frontend/syntax/parser.h"
#include "support/embedded.h"
#include "support/overloaded.h"
#include "support/text.h"

namespace kiln::frontend {
namespace {

using syntax::Node;

/// Returns a non-owning pointer. A module owns its functions, so they must not own it or each other.
template <class T>
std::shared_ptr<T> make_non_owning_ptr(T* object) {
  return {std::shared_ptr<void>(), object};
}

bool is_library_import(const syntax::TopLevelItem& item) {
  const auto* import = item.parts.empty() ? nullptr : std::get_if<syntax::Import>(item.parts.data());
  return import != nullptr && !import->path.starts_with("kiln") && !import->path.starts_with("math");
}

/// Tracks the names that unevaluated Python code could modify.
class MutationTracker {
 public:
  void record_item(const syntax::BindingSummary& name_summary, bool was_evaluated,
                   const std::map<std::string, Constant>& values) {
    if (name_summary.is_kernel) return;
    const auto is_list = [&](const std::string& name) {
      return values.contains(name) && values.at(name).as<Constant::List>() != nullptr;
    };
    const bool makes_list = was_evaluated && std::ranges::any_of(name_summary.bound_names, is_list);
    const bool aliases_mutable_list = std::ranges::any_of(
        name_summary.mentioned_names, [&](const auto& name) { return mutable_names_.contains(name); });
    if (makes_list && (name_summary.has_brackets || aliases_mutable_list))
      mutable_names_.insert(name_summary.bound_names.begin(), name_summary.bound_names.end());
    rebound_names_.insert(name_summary.global_names.begin(), name_summary.global_names.end());
    may_rebind_any_name_ |= name_summary.binds_any_name && name_summary.is_definition;
    for (const std::string& name : name_summary.mentioned_names) {
      if (!was_evaluated || name_summary.is_definition || (makes_list && !name_summary.bound_names.contains(name)))
        escaped_names_.insert(name);
    }
  }

  [[nodiscard]] bool may_be_modified(const std::string& name) const {
    return may_rebind_any_name_ || rebound_names_.contains(name) ||
           (mutable_names_.contains(name) && escaped_names_.contains(name));
  }

 private:
  std::set<std::string> mutable_names_, escaped_names_, rebound_names_;
  bool may_rebind_any_name_ = false;
};

std::exception_ptr make_unevaluated_error(const std::string& name, const CompileError& cause) {
  Diagnostic diagnostic = cause.diagnostic();
  diagnostic.error.message = fmt::format(
      "the value of `{}` depends on this Python code, which Kiln does not run; make it a "
      "number or a tuple that is assigned once, or pass it as an argument",
      name);
  diagnostic.notes = {{cause.diagnostic().error.message}};
  return std::make_exception_ptr(CompileError(diagnostic));
}

}  // namespace

Module::Module(std::shared_ptr<const SourceFile> file, bool is_library) : file_(std::move(file)) {
  syntax::Module items = syntax::parse_module(file_);
  const auto last_kernel =
      std::find_if(items.rbegin(), items.rend(), [](const auto& item) { return item.binding_summary.is_kernel; });
  const bool is_script = last_kernel != items.rend() && std::ranges::any_of(items, is_library_import);
  MutationTracker mutation_tracker;
  for (syntax::TopLevelItem& item : items) {
    const syntax::BindingSummary& name_summary = item.binding_summary;
    try {
      add_item(item, is_library);
      mutation_tracker.record_item(name_summary, true, names_);
    } catch (const CompileError& error) {
      if (!is_script) throw;
      default_function_name_ = *last_kernel->binding_summary.bound_names.begin();
      mutation_tracker.record_item(name_summary, false, names_);
      for (const auto& [name, value] : names_) {
        if (!unresolved_errors_.contains(name) &&
            (name_summary.binds_any_name || mutation_tracker.may_be_modified(name)))
          unresolved_errors_[name] = make_unevaluated_error(name, error);
      }
      for (const std::string& name : name_summary.bound_names)
        unresolved_errors_[name] =
            name_summary.is_definition ? std::current_exception() : make_unevaluated_error(name, error);
    }
  }
  if (default_function_name_.empty() && !definitions_.empty())
    default_function_name_ = definitions_.back()->function.name;
}

void Module::add_item(syntax::TopLevelItem& item, bool is_library) {
  if (item.error) std::rethrow_exception(item.error);
  for (auto& part : item.parts) {
    match(
        part, [&](const syntax::Import& import) { bind_name(import.name, Symbol{import.path}); },
        [&](const syntax::Statement& statement) { exec_assignment(statement); },
        [&](syntax::Function& function) { define_function(std::move(function), is_library); });
  }
}

void Module::bind_name(const std::string& name, Constant value) {
  unresolved_errors_.erase(name);
  names_[name] = std::move(value);
}

void Module::exec_assignment(const syntax::Statement& statement) {
  using Kind = syntax::Statement::Kind;
  if (statement.kind == Kind::Expression && statement.parts[0].kind == Node::Kind::String) return;
  const bool is_binding = (statement.kind == Kind::Assign && statement.parts.size() == 2) ||
                          (statement.kind == Kind::Declare && statement.parts.size() == 3);
  if (!is_binding || statement.parts[0].kind != Node::Kind::Name) {
    throw_error({file_, statement.offset}, "unsupported-syntax",
                "a kernel file may contain only imports, functions and `name = constant`; move this into a function");
  }
  bind_name(statement.parts[0].text, evaluate_constant(statement.parts.back(), file_, *this));
}

void Module::define_function(syntax::Function function, bool is_library) {
  JitOptions options;
  for (const Node& decorator : function.decorators) {
    if ((decorator.kind == Node::Kind::Call ? decorator.children[0] : decorator).text != "jit")
      throw_error({file_, decorator.offset}, "unsupported-syntax",
                  "a kernel that is read from text supports only the decorator `kiln.jit`");
    for (const Node& keyword : decorator.children) {
      if (keyword.kind != Node::Kind::Keyword) continue;
      const Constant value = evaluate_constant(keyword.children[0], file_, *this);
      if (keyword.text == "num_warps" && value.as<Number>() != nullptr && is_integer(value.as<Number>()->dtype)) {
        options.num_warps = static_cast<int>(std::clamp<std::int64_t>(value.as<Number>()->bits, -1, INT16_MAX));
        continue;
      }
      if ((keyword.text != "reuse_alloc" && keyword.text != "auto_schedule") || value.as<Number>() == nullptr) {
        throw_error(
            {file_, keyword.offset}, "wrong-arguments",
            "the options of `kiln.jit` are `reuse_alloc` and `auto_schedule`, each True or False, and the number "
            "`num_warps`");
      }
      (keyword.text == "reuse_alloc" ? options.reuse_alloc : options.auto_schedule) = value.as<Number>()->bits != 0;
    }
  }
  auto& definition = definitions_.emplace_back(
      frontend::define_function(file_, std::move(function), make_non_owning_ptr<Scope>(this), options));
  definition->is_library = is_library;
  bind_name(definition->function.name, make_non_owning_ptr<const Definition>(definition.get()));
}

std::optional<Constant> Module::lookup(std::span<const std::string> path) {
  if (unresolved_errors_.contains(path[0])) std::rethrow_exception(unresolved_errors_.at(path[0]));
  const auto it = names_.find(path[0]);
  if (it == names_.end() || path.size() > 1) return std::nullopt;
  return it->second;
}

Constant::Function Module::find_function(const std::string& name) const {
  if (unresolved_errors_.contains(name)) std::rethrow_exception(unresolved_errors_.at(name));
  const auto it = names_.find(name);
  const auto* function = it == names_.end() ? nullptr : it->second.as<Constant::Function>();
  return function != nullptr ? *function : nullptr;
}

std::vector<std::string> Module::get_function_names() const {
  std::vector<std::string> names;
  for (const auto& definition : definitions_) names.push_back(definition->function.name);
  return names;
}

Constant::Function read_function(const std::shared_ptr<const SourceFile>& file,
                                 const std::optional<std::string>& name) {
  const auto module = std::make_shared<Module>(file);
  const std::vector<std::string> names = module->get_function_names();
  if (module->default_function_name().empty()) throw_error({}, "no-kernel", "{} defines no function", file->name);
  const Constant::Function function = module->find_function(name.value_or(module->default_function_name()));
  if (!function)
    throw_error({}, "no-kernel", "{} has no function `{}`; its functions are {}", file->name,
                name.value_or(module->default_function_name()), join(names));
  return {module, function.get()};
}

const Module& get_standard_library() {
  constexpr const char* path = "stdlib/composite.py";
  static const Module library(syntax::make_source_file({std::string(get_embedded_files().at(path)), path}), true);
  return library;
}

}  // namespace kiln::frontend
