// Prints a function that has been lowered to per-thread code as CUDA C++.
#pragma once

#include "ir/function.h"
#include "runtime/site.h"

namespace kiln::codegen {

struct PrintedCuda {
  /// The source of the value of one kernel parameter.
  struct Input {
    std::size_t argument_index;
    int word_index;  ///< The index into the argument words of an `abi::Entry`.
  };

  std::string text;
  std::string entry;
  std::vector<Input> inputs;
  std::vector<runtime::Site> sites;
  std::vector<SourceLoc> line_locations;  ///< The source location of each line of `text`.
  bool calls_linked_functions = false;
  std::int64_t dynamic_shared_bytes = 0;  ///< Added to the dynamic shared memory that the caller requests.
};

/// Returns whether the flattened `array` is printed as a local array. Other arrays are allocated on the device heap.
bool is_local_array(const ir::Allocate& array);

/// Prints `function` as a kernel. If `max_threads` is zero, the block may have any size. If `syncs_grid` is set, the
/// last parameter is the state of the grid barrier.
PrintedCuda print_cuda_kernel(const ir::Function& function, std::int64_t max_threads, int cluster_size,
                              bool syncs_grid);
/// Prints `function` as a device function that other units call by name. Its result is converted to `result_dtype`.
PrintedCuda print_cuda_function(const ir::Function& function, std::optional<DType> result_dtype);

}  // namespace kiln::codegen
