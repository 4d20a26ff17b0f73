// Every declaration that device code has without an `#include`, apart from the standard library's templates.
#pragma once

#include "address_spaces.h"
#include "bfloat16.h"
#include "block_tiles.h"
#include "c_library.h"
#include "float16.h"
#include "packed_integers.h"
#include "special_functions.h"
#include "textures.h"
#include "wmma_sub_byte.h"

/// The storage of a `__shared__` variable whose constructor must not run.
template <class T>
union __kiln_unconstructed {
  __device__ __kiln_unconstructed() {}
  __device__ ~__kiln_unconstructed() {}
  T value;
};

/// Clang translates `kernel<<<...>>>` to a call of this function.
extern "C" int cudaConfigureCall(dim3 grid, dim3 block, size_t shared_bytes = 0, struct CUstream_st* stream = nullptr);
