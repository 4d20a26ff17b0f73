// The prelude of the CUDA C++ that Kiln generates. NVRTC compiles it for a GPU, and Clang, with __KILN__ defined,
// compiles it for the CPU.
#pragma once

#ifdef __KILN__
// Contract only within one expression, so that a recomputed value is bitwise identical.
#pragma clang fp contract(on)
#pragma clang force_cuda_host_device begin
#endif

#include "prelude/arithmetic.h"
#include "prelude/atomics.h"
#include "prelude/grid_barrier.h"
#include "prelude/halves.h"
#include "prelude/memory.h"
#include "prelude/rounding.h"
#include "prelude/services.h"
#include "prelude/sort.h"
#include "prelude/tensor_cores.h"
#include "prelude/threads.h"

#ifdef __KILN__
#pragma clang force_cuda_host_device end
#endif
