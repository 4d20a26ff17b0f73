// The declarations of `nvcuda::wmma` are in builtin/wmma.h.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
