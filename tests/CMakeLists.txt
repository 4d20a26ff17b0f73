find_package(GTest REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter)

add_custom_command(
  OUTPUT random_programs.txt
  COMMAND Python::Interpreter -B -m random_programs.generator 25 > ${CMAKE_CURRENT_BINARY_DIR}/random_programs.txt
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/python
  DEPENDS python/random_programs/generator.py python/random_programs/expressions.py)

add_custom_command(
  OUTPUT random_loops.txt
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/python/random_loops.py 25 > random_loops.txt
  DEPENDS python/random_loops.py)

file(GLOB sources CONFIGURE_DEPENDS cpp/*.cpp)
add_executable(kiln_tests ${sources} random_programs.txt random_loops.txt)
target_link_libraries(kiln_tests PRIVATE kiln kiln_internals GTest::gmock_main)
target_compile_definitions(kiln_tests PRIVATE KILN_GOLDEN_DIRECTORY="${CMAKE_CURRENT_SOURCE_DIR}/golden"
                           KILN_SITE_PACKAGES="${Python_SITELIB}"
                           KILN_RANDOM_PROGRAMS="${CMAKE_CURRENT_BINARY_DIR}/random_programs.txt"
                           KILN_RANDOM_LOOPS="${CMAKE_CURRENT_BINARY_DIR}/random_loops.txt")
# Two shards, which `ctest -j` runs in parallel.
set(test_environment KILN_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache KILN_VERIFY=1 GTEST_TOTAL_SHARDS=2)
foreach(shard 0 1)
  add_test(NAME kiln_tests_${shard} COMMAND kiln_tests)
  set_tests_properties(kiln_tests_${shard} PROPERTIES ENVIRONMENT "${test_environment};GTEST_SHARD_INDEX=${shard}")
endforeach()

add_custom_target(fuzzers)
foreach(name parser module serve vta)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL fuzz/${name}.cpp fuzz/entry.cpp)
  target_link_libraries(fuzz_${name} PRIVATE kiln kiln_internals)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})
endforeach()
target_sources(fuzz_module PRIVATE fuzz/mutate_record.cpp)
target_sources(fuzz_serve PRIVATE fuzz/mutate_record.cpp)
