find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# Debian 12's dlpack.h predates the C exchange API. DLPack's maintainers publish the current one in apache-tvm-ffi.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('tvm_ffi').origin)"
                OUTPUT_VARIABLE tvm_ffi_init ERROR_QUIET)
cmake_path(GET tvm_ffi_init PARENT_PATH tvm_ffi_directory)
find_path(dlpack_include_directory dlpack/dlpack.h HINTS ${tvm_ffi_directory}/include NO_CACHE REQUIRED)

# Debian's pyconfig.h includes a file from the parent directory, which a compiler with a sysroot does not search.
add_compile_options(-idirafter${Python_INCLUDE_DIRS}/..)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE NOSTRIP ${sources})
target_link_libraries(_core PRIVATE kiln fmt::fmt ${CMAKE_DL_LIBS})

# Generated at configure time, because clang-tidy runs on a tree that is configured but not built.
execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/generate_docstrings.py
                        ${CMAKE_CURRENT_BINARY_DIR}/generated/docstrings.h COMMAND_ERROR_IS_FATAL ANY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS generate_docstrings.py kiln/_core.pyi kiln/language.pyi
                                       kiln/ops.pyi)
target_include_directories(_core SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated ${dlpack_include_directory})

if(SKBUILD)
  set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
  install(TARGETS _core LIBRARY DESTINATION .)
else()
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/kiln)
endif()
