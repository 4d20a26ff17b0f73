// Exercises the runtime API. Each `assert` has a value that NVIDIA's documentation specifies.
#include <cublas_v2.h>

#include <cassert>
#include <numeric>
#include <string>
#include <vector>

extern "C" int get_device_count();
extern __device__ float shift(float x);

__constant__ float gains[2] = {2, 3};
__managed__ int launch_count = 40;

template <class Function>
static __global__ void apply(float* x, Function function) {
  x[threadIdx.x] = function(x[threadIdx.x]);
  if (threadIdx.x == 0) ++launch_count;
}

__global__ void sample(cudaTextureObject_t texture, float* y) { *y = tex2D<float>(texture, 1.0F, 1.5F); }

__global__ void write_rank(int* ranks) {
  extern __shared__ char unused[];
  ranks[blockIdx.x] = __clusterRelativeBlockRank();
}

static std::vector<float> download(const float* x, int count) {
  std::vector<float> values(count);
  assert(cudaMemcpy(values.data(), x, count * sizeof(float), cudaMemcpyDeviceToHost) == cudaSuccess);
  return values;
}

static void test_launches(float* x) {
  const float gain = 10;
  cudaEvent_t start, end;
  cudaEventCreate(&start), cudaEventCreate(&end), cudaEventRecord(start);
  cudaMemcpyToSymbol(gains, &gain, sizeof(gain), sizeof(float));
  apply<<<1, 2>>>(x, [offset = 0.5F] __device__(float value) { return shift(value * gains[0] * gains[1]) + offset; });
  cudaEventRecord(end), cudaEventSynchronize(end);
  float milliseconds = -1;
  assert(cudaEventElapsedTime(&milliseconds, start, end) == cudaSuccess && milliseconds > 0);
  assert((download(x, 3) == std::vector<float>{120.5, 140.5, 3}) && launch_count == 41);

  int* ranks = nullptr;
  cudaMallocManaged(&ranks, 4 * sizeof(int));
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {2, 1, 1};
  const cudaLaunchConfig_t configuration{4, 1, 60'000, nullptr, &cluster, 1};
  assert(cudaLaunchKernelEx(&configuration, write_rank, ranks) == cudaErrorInvalidValue && cudaGetLastError() == cudaErrorInvalidValue);
  cudaFuncSetAttribute(write_rank, cudaFuncAttributeMaxDynamicSharedMemorySize, 60'000);
  assert(cudaLaunchKernelEx(&configuration, write_rank, ranks) == cudaSuccess && cudaDeviceSynchronize() == cudaSuccess);
  assert((std::vector(ranks, ranks + 4) == std::vector{0, 1, 0, 1}));
  write_rank<<<1, 1025>>>(ranks);
  assert(cudaPeekAtLastError() != cudaSuccess && cudaGetLastError() != cudaSuccess && cudaGetLastError() == cudaSuccess);
  cudaFree(ranks);
}

static void test_texture(float* x) {
  const float texels[2][2] = {{1, 2}, {4, 8}};
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  cudaResourceDesc resource{cudaResourceTypeArray};
  cudaMallocArray(&resource.res.array.array, &format, 2, 2);
  cudaMemcpy2DToArray(resource.res.array.array, 0, 0, texels, 8, 8, 2, cudaMemcpyHostToDevice);
  const cudaTextureDesc sampling{{cudaAddressModeClamp, cudaAddressModeClamp}, cudaFilterModeLinear};
  cudaTextureObject_t texture = 0;
  assert(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr) == cudaSuccess);
  sample<<<1, 1>>>(texture, x);
  assert(download(x, 1)[0] == 6);
  cudaDestroyTextureObject(texture), cudaFreeArray(resource.res.array.array);
}

// x holds 1 to 16. In column-major order, a is 3 x 2, b is 3 x 1, and c is 2 x 1.
static void test_gemm(float* x) {
  cublasHandle_t handle;
  cublasCreate(&handle);
  const float one = 1, zero = 0, half = 0.5;
  assert(cublasSgemm(handle, CUBLAS_OP_T, CUBLAS_OP_N, 2, 1, 3, &half, x, 4, x + 8, 3, &one, x + 14, 2) == CUBLAS_STATUS_SUCCESS);
  assert((download(x + 14, 2) == std::vector<float>{15 + (9 + 20 + 33) / 2.0F, 16 + (45 + 60 + 77) / 2.0F}));
  assert(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_T, 2, 2, 1, &one, x, 2, x + 2, 2, &zero, x + 8, 2) == CUBLAS_STATUS_SUCCESS);
  assert((download(x + 8, 4) == std::vector<float>{3, 6, 4, 8}));
  assert(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, x, 1, x, 2, &zero, x + 8, 2) == CUBLAS_STATUS_INVALID_VALUE);
  cublasDestroy(handle);
}

int main() {
  cudaDeviceProp device;
  assert(get_device_count() == 1 && cudaGetDeviceProperties(&device, 0) == cudaSuccess && device.major == 9);
  assert(cudaSetDevice(1) == cudaErrorInvalidDevice && std::string(cudaGetErrorName(cudaGetLastError())) == "cudaErrorInvalidDevice");
  std::vector<float> values(17);
  std::iota(values.begin(), values.end(), 1);
  float* x = nullptr;
  cudaMalloc(&x, 16 * sizeof(float));
  for (const auto test : {test_launches, test_texture, test_gemm}) {
    cudaMemcpy(x, values.data(), 16 * sizeof(float), cudaMemcpyHostToDevice);
    test(x);
  }
  assert(cudaMemcpy(x, values.data(), 17 * sizeof(float), cudaMemcpyHostToDevice) == cudaErrorInvalidValue);
  assert(cudaFree(x) == cudaSuccess && cudaFree(x) == cudaErrorInvalidValue);
  puts("passed");
}
