// A shared library that is loaded with `dlopen` and never unloaded.
#pragma once

#include <dlfcn.h>

#include <optional>
#include <string>

#include "support/diagnostic.h"

namespace kiln {

class SharedLibrary {
 public:
  static std::optional<SharedLibrary> open(const std::string& path) {
    void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    return handle != nullptr ? std::optional(SharedLibrary(handle, path)) : std::nullopt;
  }

  /// Sets `function` to the address of the symbol `name`. Throws LaunchError if the library does not export it.
  template <class Function>
  void load_symbol(const char* name, Function*& function) const {
    function = reinterpret_cast<Function*>(dlsym(handle_, name));
    if (function == nullptr)
      throw_error<LaunchError>({}, "no-cuda", "{} has no `{}`; Kiln needs CUDA 12.4 or later", path_, name);
  }

 private:
  SharedLibrary(void* handle, std::string path) : handle_(handle), path_(std::move(path)) {}

  void* handle_;
  std::string path_;
};

}  // namespace kiln
