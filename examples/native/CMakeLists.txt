# A standalone project that builds against an installed Kiln: cmake -B build -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.25)
project(KilnExamples C CXX)
enable_testing()

find_package(Kiln 0.1 REQUIRED)

foreach(source softmax.cpp transr.cpp fractal.cpp vta_padded_load.cpp row_sums.c)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE Kiln::kiln)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

# Ahead-of-time compilation: this program links only the runtime library.
set(kernel ${PROJECT_SOURCE_DIR}/../kernels/softmax.py)
add_custom_command(
  OUTPUT softmax.o softmax.h
  COMMAND Kiln::command compile ${kernel} float32:256x98 float32:256x98 -o softmax.o
  DEPENDS ${kernel})
add_executable(prebuilt prebuilt.c softmax.o)
target_include_directories(prebuilt PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(prebuilt PRIVATE Kiln::runtime)
add_test(NAME prebuilt COMMAND prebuilt)
