#include "jit/cuda/select_declarations.h"

#include <clang/AST/ASTContext.h>
#include <clang/AST/Attr.h>
#include <clang/AST/DeclTemplate.h>
#include <clang/Lex/Preprocessor.h>
#include <fmt/format.h>

namespace kiln::jit {
namespace {

namespace tok = clang::tok;

/// When a declaration is kept, provided that its class is. Later values take precedence within one node.
enum class Retention : std::uint8_t { Never, IfNamed, Always };

template <class Attribute>
bool has_explicit_attribute(const clang::Decl& declaration) {
  return llvm::any_of(declaration.specific_attrs<Attribute>(),
                      [](const Attribute* attribute) { return !attribute->isImplicit(); });
}

bool is_host_function(const clang::FunctionDecl& function) {
  return !function.hasAttr<clang::CUDADeviceAttr>() && !function.hasAttr<clang::CUDAGlobalAttr>() &&
         !function.isConstexpr() && !function.isDefaulted() && !function.isDeleted() &&
         !llvm::isa<clang::CXXDeductionGuideDecl>(function);
}

bool has_definition_here(const clang::FunctionDecl& function) {
  return function.hasSkippedBody() || function.doesThisDeclarationHaveABody();
}

class DeclarationSelector {
 public:
  DeclarationSelector(const Unit& unit, const TokenLog& log, const DeclarationTree& tree,
                      clang::Preprocessor& preprocessor, DeviceCompiler compiler)
      : unit_(unit),
        log_(log),
        tree_(tree),
        preprocessor_(preprocessor),
        compiler_(compiler),
        states_(tree.nodes.size()) {}

  DeclarationSelection select(llvm::StringRef expression) {
    lacks_headers_ = (unit_.system_headers && unit_.system_headers->cuda_directories.empty()) ||
                     std::ranges::any_of(log_.includes, [&](const TokenLog::Include& include) {
                       return include.path.empty() ||
                              (!unit_.system_headers && get_header_origin(unit_, include.path) == HeaderOrigin::Kiln);
                     });
    for (const DeclarationNode& node : tree_.nodes) {
      for (const clang::Decl* declaration : node.declarations) {
        if (const auto* function = llvm::dyn_cast<clang::FunctionDecl>(declaration);
            function != nullptr && !is_host_function(*function) && function->getIdentifier() != nullptr)
          device_functions_[function->getName()].push_back(function);
      }
    }
    for (std::size_t node = 0; node < states_.size(); ++node) classify_node(node);
    // Range-based `for` and structured bindings call these functions without naming them.
    mention_text("begin end get");
    mention_text(expression);
    assign_hidden_texts();
    for (std::size_t node = 0; node < states_.size(); ++node) pending_nodes_.push_back(node);
    while (!pending_nodes_.empty()) keep_if_needed(pending_nodes_.pop_back_val());
    for (std::size_t node = 0; node < states_.size(); ++node) {
      const DeclarationNode& tokens = tree_.nodes[node];
      if (tokens.parent && !states_[*tokens.parent].is_kept) continue;
      if (!states_[node].is_kept) selection_.edits.push_back({tokens.begin, tokens.end});
      if (states_[node].is_kept && states_[node].edit) selection_.edits.push_back(*states_[node].edit);
    }
    return std::move(selection_);
  }

 private:
  struct NodeState {
    Retention retention = Retention::Never;
    bool is_named = false;
    bool is_kept = false;
    std::optional<TokenEdit> edit;  ///< Applies if the node is kept.
    std::vector<llvm::StringRef> hidden_texts;
  };

  [[nodiscard]] const clang::Token& get_token(std::size_t index) const { return log_.entries[index].token; }

  [[nodiscard]] HeaderOrigin get_origin(const clang::Decl& declaration) const {
    const clang::SourceManager& sources = preprocessor_.getSourceManager();
    const llvm::StringRef path = sources.getFilename(sources.getExpansionLoc(declaration.getLocation()));
    return log_.is_in_nvrtc_library(path) ? HeaderOrigin::Cuda : get_header_origin(unit_, path);
  }

  /// Returns whether `declaration` is a class that NVRTC lacks, such as `std::vector` or `FILE`.
  [[nodiscard]] bool is_host_library_class(const clang::NamedDecl* declaration) const {
    if (compiler_ == DeviceCompiler::Clang || declaration == nullptr || declaration->getIdentifier() == nullptr ||
        !llvm::isa<clang::RecordDecl, clang::ClassTemplateDecl>(declaration))
      return false;
    const llvm::StringRef name = declaration->getName();
    if (get_origin(*declaration) != HeaderOrigin::Host)
      return declaration->isInStdNamespace() && (name == "vector" || name == "string");
    return !llvm::is_contained({"array", "pair", "tuple", "numeric_limits", "integral_constant", "initializer_list"},
                               name) &&
           !name.starts_with("is_") && !name.starts_with("remove_") && name != "enable_if" && name != "conditional";
  }

  /// Returns whether the tokens of `node` contain `__device__`, `__global__` or `__constant__`.
  [[nodiscard]] bool has_device_qualifier(const DeclarationNode& node) const {
    for (std::size_t i = node.begin; i + 3 < node.end; ++i) {
      if (get_token(i).is(tok::kw___attribute) &&
          llvm::is_contained({"device", "global", "constant"}, log_.get_identifier(i + 3)))
        return true;
    }
    return false;
  }

  void classify_node(std::size_t node) {
    const DeclarationNode& tokens = tree_.nodes[node];
    Retention& retention = states_[node].retention;
    for (const clang::Decl* declaration : tokens.declarations)
      retention = std::max(retention, classify_declaration(*declaration, node));
    if (tokens.declarations.empty() && !tokens.has_error && !is_host_instantiation(tokens))
      retention = Retention::Always;
    // An error is left for the next compiler to report, unless a missing header may be its cause.
    if (tokens.has_error && (!lacks_headers_ || get_token(tokens.begin).is(tok::kw_static_assert))) keep_unedited(node);
    // Device code that no compiler has accepted yet is kept for the same reason.
    const bool is_unchecked = compiler_ == DeviceCompiler::Clang || unit_.is_declarations_only;
    if (is_unchecked && (retention != Retention::Never || tokens.declarations.empty()) && has_device_qualifier(tokens))
      retention = Retention::Always;
  }

  void keep_unedited(std::size_t first_node) {
    for (std::optional node = first_node; node; node = tree_.nodes[*node].parent) {
      states_[*node].retention = Retention::Always;
      states_[*node].edit.reset();
    }
  }

  /// Returns whether `node` is `template void f<int>(int);` for a host function. Clang has no AST node for it.
  [[nodiscard]] bool is_host_instantiation(const DeclarationNode& node) const {
    if (!get_token(node.begin).isOneOf(tok::kw_template, tok::kw_extern) || has_device_qualifier(node)) return false;
    for (std::size_t i = node.begin; i < node.end; ++i) {
      if (device_functions_.contains(log_.get_identifier(i))) return false;
    }
    return true;
  }

  Retention keep_if_named(llvm::StringRef name, std::size_t node) {
    nodes_by_name_[name].push_back(node);
    return Retention::IfNamed;
  }

  Retention classify_declaration(const clang::Decl& declaration, std::size_t node) {
    if (const auto* function = llvm::dyn_cast<clang::FunctionDecl>(&declaration))
      return is_host_function(*function) ? classify_host_function(*function, node)
                                         : classify_device_function(*function, node);
    if (const auto* variable = llvm::dyn_cast<clang::VarDecl>(&declaration)) return classify_variable(*variable, node);
    if (const auto* field = llvm::dyn_cast<clang::FieldDecl>(&declaration)) return classify_field(*field, node);
    if (llvm::isa<clang::StaticAssertDecl>(declaration))
      return tree_.nodes[node].parent ? Retention::Always : Retention::Never;
    if (const auto* directive = llvm::dyn_cast<clang::UsingDirectiveDecl>(&declaration)) {
      // NVRTC has none of `std::chrono`, `thrust::placeholders` and the like.
      const clang::NamespaceDecl& target = *directive->getNominatedNamespace();
      const std::string name = target.getQualifiedNameAsString();
      const bool is_missing =
          name.starts_with("thrust::") || (get_origin(target) == HeaderOrigin::Host && name != "std");
      if (is_missing && compiler_ == DeviceCompiler::Nvrtc) return Retention::Never;
      selection_.names.insert(name + "::");
      return Retention::Always;
    }
    if (const auto* import = llvm::dyn_cast<clang::UsingDecl>(&declaration)) {
      for (const clang::UsingShadowDecl* shadow : import->shadows()) {
        if (is_host_library_class(shadow->getTargetDecl())) return Retention::Never;
      }
    }
    if (const auto* enumeration = llvm::dyn_cast<clang::EnumDecl>(&declaration)) {
      for (const clang::EnumConstantDecl* enumerator : enumeration->enumerators())
        keep_if_named(enumerator->getName(), node);
    }
    const auto* named = llvm::dyn_cast<clang::NamedDecl>(&declaration);
    if (named == nullptr || !named->getDeclName().isIdentifier()) return Retention::Always;
    if (const auto* instance = llvm::dyn_cast<clang::ClassTemplateSpecializationDecl>(named)) {
      if (is_host_library_class(instance->getSpecializedTemplate())) return Retention::Never;
      // A library finds the specializations of its own templates.
      if (get_origin(*instance->getSpecializedTemplate()->getCanonicalDecl()) != HeaderOrigin::User)
        return Retention::Always;
      const auto is_device_method = [](const auto* method) {
        return has_explicit_attribute<clang::CUDADeviceAttr>(*method);
      };
      if (instance->getSpecializationKind() == clang::TSK_ExplicitInstantiationDefinition &&
          llvm::any_of(instance->methods(), is_device_method))
        return Retention::Always;
    }
    if (tree_.nodes[node].parent) {
      // Libraries look up member types, such as `value_type`, that the user's code never names.
      const auto* alias = llvm::dyn_cast<clang::TypedefNameDecl>(named);
      if (!tree_.nodes[node].has_error && (alias == nullptr || !is_host_library_type(alias->getUnderlyingType())))
        return Retention::Always;
    }
    return keep_if_named(named->getName(), node);
  }

  [[nodiscard]] bool is_host_library_type(clang::QualType type) const {
    const clang::Type* element = type.getNonReferenceType().getTypePtr();
    while (element->isPointerType() || element->isArrayType()) element = element->getPointeeOrArrayElementType();
    const auto* instance = element->getAs<clang::TemplateSpecializationType>();
    return is_host_library_class(element->getAsRecordDecl()) ||
           (instance != nullptr && is_host_library_class(instance->getTemplateName().getAsTemplateDecl()));
  }

  /// A field whose type NVRTC lacks becomes an array of bytes, so that its class keeps its layout.
  Retention classify_field(const clang::FieldDecl& field, std::size_t node) {
    const DeclarationNode& tokens = tree_.nodes[node];
    const auto is_replaceable = [&](const clang::Decl* declaration) {
      const auto* other = llvm::dyn_cast<clang::FieldDecl>(declaration);
      return other != nullptr && !other->isInvalidDecl() && !other->hasAttrs() &&
             !other->getType()->isDependentType() && !other->getType()->isIncompleteType() &&
             is_host_library_type(other->getType());
    };
    if (!std::ranges::all_of(tokens.declarations, is_replaceable)) return Retention::Always;
    const auto layout = field.getASTContext().getTypeInfoInChars(field.getType());
    std::optional<TokenEdit>& edit = states_[node].edit;
    if (!edit) edit = {tokens.begin, tokens.end};
    edit->text += fmt::format("alignas({}) char __kiln_host_{}[{}];", layout.Align.getQuantity(), field.getName().str(),
                              layout.Width.getQuantity());
    return Retention::Always;
  }

  Retention classify_variable(const clang::VarDecl& variable, std::size_t node) {
    if (has_explicit_attribute<clang::CUDADeviceAttr>(variable) || variable.hasAttr<clang::CUDASharedAttr>() ||
        has_explicit_attribute<clang::CUDAConstantAttr>(variable))
      return Retention::Always;
    const clang::QualType type = variable.getASTContext().getBaseElementType(variable.getType());
    const bool is_constant =
        variable.isConstexpr() || (type.isConstQualified() && (variable.isTemplated() || type->isFloatingType() ||
                                                               variable.hasConstantInitialization()));
    if (!is_constant || variable.isInvalidDecl() || variable.getIdentifier() == nullptr || is_host_library_type(type))
      return Retention::Never;
    const auto* instance = llvm::dyn_cast<clang::VarTemplateSpecializationDecl>(&variable);
    if (tree_.nodes[node].parent ||
        (instance != nullptr && get_origin(*instance->getSpecializedTemplate()) != HeaderOrigin::User))
      return Retention::Always;
    return keep_if_named(variable.getName(), node);
  }

  Retention classify_device_function(const clang::FunctionDecl& function, std::size_t node) {
    const auto* method = llvm::dyn_cast<clang::CXXMethodDecl>(&function);
    const bool is_explicit = has_explicit_attribute<clang::CUDADeviceAttr>(function);
    const bool is_exported = is_explicit && !function.isInlined() && !function.isTemplated() &&
                             function.isExternallyVisible() && has_definition_here(function);
    if (function.hasAttr<clang::CUDAGlobalAttr>() || is_exported) return Retention::Always;
    if (const auto* guide = llvm::dyn_cast<clang::CXXDeductionGuideDecl>(&function))
      return keep_if_named(guide->getDeducedTemplate()->getName(), node);
    const bool is_in_class = tree_.nodes[node].parent.has_value();
    const bool is_called_implicitly =
        function.getIdentifier() == nullptr || (method != nullptr && method->isVirtual()) ||
        ((is_explicit || method != nullptr) && log_.library_names.contains(function.getName())) ||
        (is_in_class && !has_definition_here(function));
    if (!is_called_implicitly) return keep_if_named(function.getName(), node);
    return method != nullptr && !is_in_class ? keep_if_named(method->getParent()->getName(), node) : Retention::Always;
  }

  Retention classify_host_function(const clang::FunctionDecl& function, std::size_t node) {
    const DeclarationNode& tokens = tree_.nodes[node];
    if (const auto* method = llvm::dyn_cast<clang::CXXMethodDecl>(&function);
        method != nullptr && tokens.parent && method->getParent() == method->getLexicalDeclContext())
      return classify_host_method(*method, node);
    if (function.getIdentifier() == nullptr || has_definition_here(function) || tokens.has_error)
      return Retention::Never;
    // nvcc merges a prototype that has no qualifier with a later `__device__` or `__global__` definition.
    for (const clang::FunctionDecl* other : device_functions_.lookup(function.getName())) {
      if (!function.getASTContext().hasSameType(function.getType(), other->getType()) ||
          !function.getDeclContext()->getRedeclContext()->Equals(other->getDeclContext()->getRedeclContext()))
        continue;
      const char* qualifier = other->hasAttr<clang::CUDAGlobalAttr>() ? " __global__ "
                              : other->hasAttr<clang::CUDAHostAttr>() ? " __host__ __device__ "
                                                                      : " __device__ ";
      for (std::size_t i = tokens.begin; i < tokens.end; ++i) {
        if (get_token(i).getLocation() == function.getLocation() && compiler_ == DeviceCompiler::Clang)
          states_[node].edit = {i, i + 1, qualifier + function.getName().str()};
      }
      return Retention::Always;
    }
    // A template without a definition, like `declval`, can appear in the unevaluated operands of device code.
    return function.isTemplated() && !function.isDefined() ? keep_if_named(function.getName(), node) : Retention::Never;
  }

  /// Keeps as much of a host method as affects the layout and the copying of its class.
  Retention classify_host_method(const clang::CXXMethodDecl& method, std::size_t node) {
    const DeclarationNode& tokens = tree_.nodes[node];
    const auto* constructor = llvm::dyn_cast<clang::CXXConstructorDecl>(&method);
    const bool is_special =
        llvm::isa<clang::CXXDestructorDecl>(method) || method.isCopyAssignmentOperator() ||
        (constructor != nullptr && (method.param_empty() || constructor->isCopyOrMoveConstructor()));
    if (!is_special && !method.isVirtual()) {
      if (constructor == nullptr) return Retention::Never;
      states_[node].edit = {tokens.begin, tokens.end,
                            fmt::format("{}(char (*)[{}]);", method.getParent()->getName().str(), node + 1)};
      return Retention::Always;
    }
    // An empty default constructor or destructor is allowed for a device variable, so it keeps its body.
    for (std::size_t i = tokens.begin; i + 1 < tokens.end && has_definition_here(method); ++i) {
      if (get_token(i).is(tok::l_brace) && get_token(i + 1).is(tok::r_brace) && is_special) break;
      if (!get_token(i).isOneOf(tok::colon, tok::l_brace, tok::kw_try)) continue;
      states_[node].edit = {i, tokens.end, ";"};
      break;
    }
    return Retention::Always;
  }

  void assign_hidden_texts() {
    for (const auto& [next_token, text] : log_.hidden_texts) {
      std::optional<std::size_t> node = next_token < log_.entries.size() ? tree_.token_nodes[next_token] : std::nullopt;
      if (node && tree_.nodes[*node].begin == next_token) node = tree_.nodes[*node].parent;
      if (node) {
        states_[*node].hidden_texts.push_back(text);
      } else if (text.contains("__device__") || text.contains("__global__") || text.contains("constexpr")) {
        mention_text(text);
      }
    }
  }

  void mention_name(llvm::StringRef name) {
    if (!selection_.names.insert(name).second) return;
    for (const std::size_t node : nodes_by_name_.lookup(name)) {
      states_[node].is_named = true;
      pending_nodes_.push_back(node);
    }
  }

  /// Mentions the identifiers of `text`, which is not preprocessed, and those of the macros that it uses.
  void mention_text(llvm::StringRef text) {
    llvm::SmallVector<llvm::StringRef> names;
    for_each_raw_token(text, [&](const clang::Token& token, std::size_t offset) {
      if (token.is(tok::raw_identifier)) names.push_back(text.substr(offset, token.getLength()));
    });
    while (!names.empty()) {
      const llvm::StringRef name = names.pop_back_val();
      mention_name(name);
      const clang::MacroInfo* macro = preprocessor_.getMacroInfo(preprocessor_.getIdentifierInfo(name));
      if (macro == nullptr || !expanded_macros_.insert(name).second) continue;
      for (const clang::Token& token : macro->tokens()) {
        if (token.is(tok::identifier)) names.push_back(token.getIdentifierInfo()->getName());
      }
    }
  }

  void keep_if_needed(std::size_t node) {
    const DeclarationNode& tokens = tree_.nodes[node];
    NodeState& state = states_[node];
    if (state.is_kept || (tokens.parent && !states_[*tokens.parent].is_kept) ||
        (state.retention != Retention::Always && !state.is_named))
      return;
    state.is_kept = true;
    pending_nodes_.append(tokens.members.begin(), tokens.members.end());
    for (std::size_t i = tokens.begin; i < tokens.end; ++i) {
      if (tree_.token_nodes[i] != node || log_.get_identifier(i).empty() ||
          (state.edit && i >= state.edit->begin && i < state.edit->end))
        continue;
      mention_name(log_.get_identifier(i));
      if (i >= 2 && get_token(i - 1).is(tok::coloncolon))
        mention_name((log_.get_identifier(i - 2) + "::" + log_.get_identifier(i)).str());
    }
    for (const llvm::StringRef text : state.hidden_texts) mention_text(text);
  }

  const Unit& unit_;
  const TokenLog& log_;
  const DeclarationTree& tree_;
  clang::Preprocessor& preprocessor_;
  DeviceCompiler compiler_;
  bool lacks_headers_ = false;  ///< Whether a header is missing, or replaced by one that declares less.
  std::vector<NodeState> states_;
  llvm::StringMap<std::vector<const clang::FunctionDecl*>> device_functions_;
  llvm::StringMap<std::vector<std::size_t>> nodes_by_name_;
  llvm::StringSet<> expanded_macros_;
  llvm::SmallVector<std::size_t> pending_nodes_;
  DeclarationSelection selection_;
};

}  // namespace

DeclarationSelection select_declarations(const Unit& unit, const TokenLog& log, const DeclarationTree& tree,
                                         clang::Preprocessor& preprocessor, DeviceCompiler compiler,
                                         llvm::StringRef expression) {
  return DeclarationSelector(unit, log, tree, preprocessor, compiler).select(expression);
}

}  // namespace kiln::jit
