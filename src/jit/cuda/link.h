// Links translation units of CUDA C++.
#pragma once

#include "jit/cuda/unit.h"

namespace llvm {
class LLVMContext;
class Module;
}  // namespace llvm

namespace kiln::jit {

using Units = std::vector<const Unit*>;

/// Throws CompileError for a symbol that is undefined, defined twice, or declared with another type.
void check_symbols(const Units& units);

/// Throws CompileError if one of `units` can run only on a GPU.
void check_cpu_support(const Units& units);

/// Maps each kernel-language symbol that C++ defines or calls to its mangled C++ name.
std::map<std::string, std::string> map_to_cpp_names(const Units& units);

/// Returns the name of `symbol`, from the unit at `unit_index`, in the linked module.
std::string get_linked_name(const UnitSymbol& symbol, std::size_t unit_index);

/// Links `units`, which must have passed `check_symbols`. Site indices run consecutively across the generated units.
std::unique_ptr<llvm::Module> link_units(const Units& units, llvm::LLVMContext& context);

}  // namespace kiln::jit
