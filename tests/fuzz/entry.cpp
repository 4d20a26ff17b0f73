#include "fuzz.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    kiln::fuzz::try_input({data, size});
  } catch (const kiln::Error& error) {
    if (error.diagnostic().kind == "internal") throw;
  }
  return 0;
}
