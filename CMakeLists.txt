cmake_minimum_required(VERSION 3.25)
# Prefers Clang 22, which is usually installed because Kiln needs its libraries.
find_program(KILN_CLANG clang++-22)
set(KILN_REQUESTED_CXX "$ENV{CXX}" CACHE STRING "The C++ compiler that the user requested, if any")
if(KILN_CLANG AND NOT DEFINED CMAKE_CXX_COMPILER AND NOT KILN_REQUESTED_CXX)
  set(CMAKE_CXX_COMPILER ${KILN_CLANG})
endif()
project(Kiln VERSION 0.1.0 LANGUAGES C CXX)

option(KILN_PYTHON "Build the Python module" OFF)
option(KILN_TESTS "Build the C++ tests" OFF)
option(CMAKE_UNITY_BUILD "Compile each directory of src/ as one translation unit" ON)
set(KILN_SANITIZE "" CACHE STRING "The value of -fsanitize=, such as address,undefined")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_INSTALL_RPATH $ORIGIN/../lib)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
if(NOT CMAKE_BUILD_TYPE AND NOT KILN_TESTS)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE -O2)

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
find_library(ISL_LIBRARY isl REQUIRED)
include(cmake/llvm.cmake)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-deprecated-declarations -ffp-contract=off
                    -ffunction-sections -fdata-sections -fno-semantic-interposition)
add_link_options(-Wl,--gc-sections -Wl,--as-needed)
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  add_link_options(-fuse-ld=lld)
endif()
if(KILN_SANITIZE)
  # LLVM has no type information, and compiled kernels have no signatures for UBSan to read.
  add_compile_options(-fsanitize=${KILN_SANITIZE} -fno-sanitize=vptr,function -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${KILN_SANITIZE})
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    # These find a use after free in code that no test runs.
    add_compile_options(-Werror=dangling -Werror=return-stack-address)
  endif()
endif()

file(GLOB embedded CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} stdlib/*.py src/*/prelude/*.h
     src/*/*/prelude/*.h src/jit/cuda/builtin/*.h src/jit/cuda/include/*.h src/runtime/*abi.h src/runtime/*/*abi.h
     src/targets/*/*.json)
file(GLOB digested CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/jit/*.cpp)
add_custom_command(
  OUTPUT embedded.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DFILES=${embedded}" "-DDIGESTED=${digested}"
          -DOUTPUT=embedded.cpp -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${embedded} ${digested} cmake/embed.cmake
  VERBATIM)

# Makes each directory of src/, with its subdirectories, one unit of the unity build of `target`. Larger units repeat
# fewer template instantiations.
function(group_sources_by_directory target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    if(source MATCHES ".*/src/([^/]*)/")
      string(MAKE_C_IDENTIFIER ${CMAKE_MATCH_1} group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()

# The private include directory and dependencies. Users of the library see only include/.
add_library(kiln_internals INTERFACE)
target_include_directories(kiln_internals INTERFACE src)
target_link_libraries(kiln_internals INTERFACE fmt::fmt nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})

# The library that compiled kernels need at run time. It does not depend on LLVM.
file(GLOB runtime_sources CONFIGURE_DEPENDS src/support/*.cpp src/runtime/*.cpp src/runtime/*/*.cpp)
add_library(kiln_runtime SHARED ${runtime_sources})
target_include_directories(kiln_runtime PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(kiln_runtime PUBLIC m PRIVATE kiln_internals)
group_sources_by_directory(kiln_runtime)
# Every launch runs the loops of these files over an array's axes, which are too few to vectorize or unroll.
set_source_files_properties(src/runtime/signature.cpp src/runtime/pack_arguments.cpp src/support/array.cpp
                            PROPERTIES COMPILE_OPTIONS "-fno-tree-vectorize;-fno-unroll-loops")

# The directories that no launch of compiled code runs. They build 30% faster with -Os than with -O2.
set(compiler_patterns analysis codegen cudart frontend jit passes ptx remote schedule spmd targets/cpu/passes targets/cuda/tiles values)
list(TRANSFORM compiler_patterns REPLACE ".+" "src/\\0/*.cpp")
file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS ${compiler_patterns})
add_library(kiln_compiler OBJECT ${compiler_sources})
target_link_libraries(kiln_compiler PRIVATE kiln_runtime kiln_internals kiln_llvm)
target_compile_options(kiln_compiler PRIVATE $<$<CONFIG:Release>:-Os>)
group_sources_by_directory(kiln_compiler)

file(GLOB_RECURSE other_sources CONFIGURE_DEPENDS src/*.cpp)
list(REMOVE_ITEM other_sources ${runtime_sources} ${compiler_sources})
add_library(kiln SHARED ${other_sources} embedded.cpp)
target_link_libraries(kiln PUBLIC kiln_runtime PRIVATE kiln_compiler kiln_internals kiln_llvm ${ISL_LIBRARY})
target_compile_features(kiln INTERFACE cxx_std_20)
group_sources_by_directory(kiln)
add_library(Kiln::kiln ALIAS kiln)

set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
foreach(library kiln kiln_runtime)
  target_link_options(${library} PRIVATE -Wl,--version-script=${exports} -Wl,-Bsymbolic-functions)
  set_target_properties(${library} PROPERTIES LINK_DEPENDS ${exports})
endforeach()

add_subdirectory(cli)
include(cmake/install.cmake)
if(KILN_PYTHON)
  add_subdirectory(python)
endif()
if(KILN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
