// Links in the gang's dependencies: the loop over gangs, vector math from the CPU prelude, and the runtime's services.
#include <llvm/IR/Constants.h>
#include <llvm/Linker/Linker.h>

#include "jit/compile.h"
#include "jit/cuda/thread_calls.h"
#include "jit/disk_cache.h"
#include "spmd/job.h"

namespace kiln::spmd {
namespace {

using namespace llvm;

constexpr StringLiteral math_prefix = "kiln_vector_";

/// The float32 functions that the prelude implements inline, each with its header.
constexpr std::pair<StringLiteral, StringLiteral> inlined_math[] = {{"exp", "exp"},  {"exp2", "exp"},  {"log", "log"},
                                                                    {"log2", "log"}, {"log1p", "log"}, {"tanh", "tanh"},
                                                                    {"erf", "erf"}};
/// The functions that glibc has vector forms of.
constexpr StringLiteral unary_math[] = {"acos",  "acosh", "asin", "asinh", "atan",  "atanh", "cbrt",  "cos",
                                        "cosh",  "erf",   "erfc", "exp",   "exp10", "exp2",  "expm1", "log",
                                        "log10", "log1p", "log2", "sin",   "sinh",  "tan",   "tanh"};
constexpr StringLiteral binary_math[] = {"atan2", "hypot", "pow"};

struct MathFunction {
  StringRef name;
  bool is_float32 = false;

  /// Parses a C library name such as "expf".
  explicit MathFunction(StringRef libm_name) : name(libm_name) {
    is_float32 = libm_name != "erf" && name.consume_back("f");
  }
  [[nodiscard]] bool is_binary() const { return is_contained(binary_math, name); }
};

std::string generate_math_source(StringRef libm_name, int width) {
  const MathFunction function(libm_name);
  const std::string name = function.name.str();
  const auto* inlined_entry =
      find_if(inlined_math, [&](const auto& entry) { return function.is_float32 && entry.first == name; });
  const bool is_inlined = inlined_entry != std::end(inlined_math);
  const std::string definition =
      is_inlined
          ? fmt::format("#include \"prelude/{}.h\"\nnamespace math = kiln;", inlined_entry->second.str())
          : fmt::format(
                "#include \"prelude/libm.h\"\nnamespace kiln::libm::wrappers {{ KILN_LIBM({}, {}) }}\nnamespace math "
                "= kiln::libm::wrappers;",
                name, function.is_binary() ? R"(KILN_BINARY, "vv_")" : R"(KILN_UNARY, "v_")");
  return fmt::format(
      "{}\nusing V = kiln::Vec<{}, {}>;\nextern \"C\" void {}{}(V* result, V* x{}) {{ *result = math::{}(*x{}); }}\n",
      definition, function.is_float32 ? "f32" : "f64", width, math_prefix.str(), libm_name.str(),
      function.is_binary() ? ", V* y" : "", name, function.is_binary() ? ", *y" : "");
}

void link_source(Job& job, const std::string& source) {
  LLVMContext& context = job.module.getContext();
  const std::string& bitcode = jit::memoize_build({source, job.backend.cpu().make_cache_key()}, [&] {
    LLVMContext scratch_context;
    return jit::to_bitcode(*compile_to_llvm(source, job.backend, scratch_context));
  });
  check_invariant(!Linker::linkModules(job.module, jit::from_bitcode(bitcode, context)),
                  "LLVM cannot link the prelude");
}

void define_constant(Module& module, StringRef name, std::int64_t value) {
  GlobalVariable* variable = module.getNamedGlobal(name);
  variable->replaceAllUsesWith(new GlobalVariable(module, variable->getValueType(), true, GlobalValue::PrivateLinkage,
                                                  ConstantInt::get(variable->getValueType(), value)));
}

/// Returns the name under which the runtime or the C library exports the function `name`.
std::string get_external_name(StringRef name) {
  if (name == "vprintf") return "kiln_vprintf";
  return (name.consume_front(builtin::libm_prefix) || !name.starts_with(builtin::prefix) ? name : name.drop_front(2))
      .str();
}

}  // namespace

Function* declare_vector_math(const Job& job, StringRef name) {
  if (!name.consume_front(builtin::libm_prefix)) return nullptr;
  const MathFunction function(name);
  if (!function.is_binary() && !is_contained(unary_math, function.name)) return nullptr;
  LLVMContext& context = job.module.getContext();
  const SmallVector<Type*> parameter_types(function.is_binary() ? 3 : 2, PointerType::getUnqual(context));
  return cast<Function>(job.module
                            .getOrInsertFunction((math_prefix + name).str(),
                                                 FunctionType::get(Type::getVoidTy(context), parameter_types, false))
                            .getCallee());
}

void link_support(Job& job) {
  Module& module = job.module;
  for (NamedMDNode& metadata : make_early_inc_range(module.named_metadata())) metadata.eraseFromParent();
  std::vector<std::string> sources{"#include \"spmd/prelude/gangs.h\""};
  for (const Function& function : module) {
    if (StringRef name = function.getName(); name.consume_front(math_prefix))
      sources.push_back(generate_math_source(name, job.gang.width));
  }
  for (const std::string& source : sources) link_source(job, source);
  define_constant(module, "kiln_lanes", job.gang.lane_count);
  define_constant(module, "kiln_fixed_threads", job.get_thread_count());
  define_constant(module, "kiln_suspends", job.code.may_suspend);
  define_constant(module, "kiln_spins", job.code.may_spin);
  define_constant(module, "kiln_checks", job.request.is_checked());
  define_constant(module, "kiln_local_bytes", job.local_bytes);
  define_constant(module, "kiln_frame_bytes", job.code.frame_bytes);
  job.kernel = module.getFunction("kiln_run_block");
  for (Function& function : make_early_inc_range(module)) {
    if (function.isDeclaration()) {
      const std::string name = get_external_name(function.getName());
      Function* existing_function = module.getFunction(name);
      if (existing_function == nullptr) function.setName(name);
      if (existing_function != nullptr && existing_function != &function)
        function.replaceAllUsesWith(existing_function);
    } else if (&function != job.kernel && !function.getName().starts_with("device.") &&
               !function.hasFnAttribute(Attribute::NoInline)) {
      function.setLinkage(GlobalValue::InternalLinkage);
      function.addFnAttr(Attribute::AlwaysInline);
    }
  }
}

}  // namespace kiln::spmd
