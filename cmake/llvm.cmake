# Defines kiln_llvm: Clang and LLVM 22, linked statically to avoid symbol conflicts with another LLVM in the process.
find_package(LLVM 22.1 REQUIRED CONFIG PATHS /usr/lib/llvm-22)

llvm_map_components_to_libnames(llvm_libraries
  native orcjit passes option coverage lto frontenddriver frontendopenmp frontendhlsl windowsdriver hipstdpar plugins)

# Debian lists Polly here but does not ship it; src/jit/run_clang.cpp defines the one function that Clang references.
set_target_properties(LLVMExtensions PROPERTIES INTERFACE_LINK_LIBRARIES LLVMSupport)

# Clang's own CMake package would pull in the shared libLLVM.
set(clang_libraries "")
foreach(component CodeGen Frontend Driver Options Parse Serialization Sema APINotes Edit Analysis AnalysisLifetimeSafety
             ASTMatchers AST Support Lex Basic)
  find_library(clang_${component} libclang${component}.a HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
  list(APPEND clang_libraries ${clang_${component}})
endforeach()

add_library(kiln_llvm INTERFACE)
target_include_directories(kiln_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(kiln_llvm INTERFACE "$<LINK_GROUP:RESCAN,${clang_libraries}>" ${llvm_libraries})
