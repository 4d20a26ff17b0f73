// The types of CUDA's runtime API that kernels and the signatures of host functions commonly use, for use without
// NVIDIA's headers.
#pragma once

enum cudaError : int { cudaSuccess };
using cudaError_t = cudaError;
struct cudaDeviceProp;
using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
enum cudaSurfaceBoundaryMode : unsigned { cudaBoundaryModeZero, cudaBoundaryModeClamp, cudaBoundaryModeTrap };
