// A kernel-language file: its imports, constants and functions, which can refer to each other as free names.
// A script, which has a decorated function and imports a library, may also contain arbitrary Python. That is an error
// only if a kernel depends on it.
#pragma once

#include <map>

#include "frontend/semantics/definition.h"

namespace kiln::syntax {
struct TopLevelItem;
}

namespace kiln::frontend {

class Module final : public Scope {
 public:
  explicit Module(std::shared_ptr<const SourceFile> file, bool is_library = false);

  std::optional<Constant> lookup(std::span<const std::string> path) override;

  /// Returns the function `name`, or null if there is none. The pointer does not keep the module alive.
  [[nodiscard]] Constant::Function find_function(const std::string& name) const;
  /// Returns the names of the functions in source order.
  [[nodiscard]] std::vector<std::string> get_function_names() const;

  /// Returns the name of the last function, or in a script the last one that is decorated with `jit`.
  [[nodiscard]] const std::string& default_function_name() const { return default_function_name_; }

 private:
  void add_item(syntax::TopLevelItem& item, bool is_library);
  void define_function(syntax::Function function, bool is_library);
  void bind_name(const std::string& name, Constant value);
  void exec_assignment(const syntax::Statement& statement);

  std::shared_ptr<const SourceFile> file_;
  std::vector<std::unique_ptr<Definition>> definitions_;
  std::map<std::string, Constant> names_;
  std::map<std::string, std::exception_ptr>
      unresolved_errors_;  ///< The error for each name that needs Python to evaluate.
  std::string default_function_name_;
};

/// Returns the function `name` of `file`, or by default its last. The result keeps the module alive.
Constant::Function read_function(const std::shared_ptr<const SourceFile>& file, const std::optional<std::string>& name);

/// Returns the module of composite operations in stdlib/.
const Module& get_standard_library();

}  // namespace kiln::frontend
