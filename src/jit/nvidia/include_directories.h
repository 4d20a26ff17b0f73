#pragma once

#include "kiln/cuda_source.h"

namespace kiln::jit::nvidia {

/// The directories in which NVRTC finds the headers of a source. NVRTC matches an in-memory header only by the exact
/// text of the `#include`, so the source's embedded headers are written to disk for the lifetime of this object.
class IncludeDirectories {
 public:
  explicit IncludeDirectories(const CudaSource& source);

  std::vector<std::string> paths;

 private:
  struct TemporaryDirectory {
    std::string path;
    ~TemporaryDirectory();
  } root_;
};

}  // namespace kiln::jit::nvidia
