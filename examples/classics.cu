// Textbook CUDA kernels. classics.py runs each one and checks its result.

#define TILE 16
#define RADIUS 2

// Each block reduces its slice of `x` in shared memory, halving the number of active threads at each step.
__global__ void tree_sum(const float* x, float* sums, int n) {
  __shared__ float partial[256];
  const int t = threadIdx.x;
  const int i = blockIdx.x * blockDim.x + t;
  partial[t] = i < n ? x[i] : 0.0f;
  __syncthreads();
  for (int half = blockDim.x / 2; half > 0; half /= 2) {
    if (t < half) partial[t] += partial[t + half];
    __syncthreads();
  }
  if (t == 0) sums[blockIdx.x] = partial[0];
}

__device__ float warp_sum(float value) {
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_down_sync(0xffffffff, value, distance);
  return value;
}

// Computes the same sums with warp shuffles: first within each warp, then across the warps.
__global__ void shuffle_sum(const float* x, float* sums, int n) {
  __shared__ float warp_totals[32];
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  float total = warp_sum(i < n ? x[i] : 0.0f);
  if (lane == 0) warp_totals[warp] = total;
  __syncthreads();
  if (warp == 0) {
    total = warp_sum(lane < blockDim.x / 32 ? warp_totals[lane] : 0.0f);
    if (lane == 0) sums[blockIdx.x] = total;
  }
}

// Computes an inclusive prefix sum within each block, with the Hillis-Steele algorithm.
__global__ void scan(const int* x, int* sums, int n) {
  __shared__ int prefix_sums[256];
  const int t = threadIdx.x;
  const int i = blockIdx.x * blockDim.x + t;
  prefix_sums[t] = i < n ? x[i] : 0;
  __syncthreads();
  for (int distance = 1; distance < blockDim.x; distance *= 2) {
    const int addend = t >= distance ? prefix_sums[t - distance] : 0;
    __syncthreads();
    prefix_sums[t] += addend;
    __syncthreads();
  }
  if (i < n) sums[i] = prefix_sums[t];
}

// A block of 32 x 8 threads transposes a 32 x 32 tile, with coalesced loads and stores.
__global__ void transpose(const float* x, float* y, int rows, int columns) {
  __shared__ float tile[32][33];
  int column = blockIdx.x * 32 + threadIdx.x;
  int row = blockIdx.y * 32 + threadIdx.y;
  for (int j = 0; j < 32; j += 8) {
    if (column < columns && row + j < rows) tile[threadIdx.y + j][threadIdx.x] = x[(row + j) * columns + column];
  }
  __syncthreads();
  column = blockIdx.y * 32 + threadIdx.x;
  row = blockIdx.x * 32 + threadIdx.y;
  for (int j = 0; j < 32; j += 8) {
    if (column < rows && row + j < columns) y[(row + j) * rows + column] = tile[threadIdx.x][threadIdx.y + j];
  }
}

__global__ void matmul(const float* a, const float* b, float* c, int m, int n, int k) {
  __shared__ float a_tile[TILE][TILE];
  __shared__ float b_tile[TILE][TILE];
  const int tx = threadIdx.x;
  const int ty = threadIdx.y;
  const int row = blockIdx.y * TILE + ty;
  const int column = blockIdx.x * TILE + tx;
  float sum = 0.0f;
  for (int start = 0; start < k; start += TILE) {
    a_tile[ty][tx] = row < m && start + tx < k ? a[row * k + start + tx] : 0.0f;
    b_tile[ty][tx] = start + ty < k && column < n ? b[(start + ty) * n + column] : 0.0f;
    __syncthreads();
    for (int i = 0; i < TILE; ++i) sum += a_tile[ty][i] * b_tile[i][tx];
    __syncthreads();
  }
  if (row < m && column < n) c[row * n + column] = sum;
}

// Each block builds a histogram in shared memory, and then adds it atomically to `counts`.
__global__ void histogram(const unsigned char* x, unsigned* counts, int n) {
  __shared__ unsigned block_counts[256];
  block_counts[threadIdx.x] = 0;
  __syncthreads();
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) {
    atomicAdd(&block_counts[x[i]], 1);
  }
  __syncthreads();
  atomicAdd(&counts[threadIdx.x], block_counts[threadIdx.x]);
}

// Computes the mean of a cross-shaped stencil from a tile with a halo. The image is zero-padded.
__global__ void stencil(const float* x, float* y, int rows, int columns) {
  __shared__ float tile[TILE + 2 * RADIUS][TILE + 2 * RADIUS];
  for (int r = threadIdx.y; r < TILE + 2 * RADIUS; r += TILE) {
    for (int c = threadIdx.x; c < TILE + 2 * RADIUS; c += TILE) {
      const int row = blockIdx.y * TILE + r - RADIUS;
      const int column = blockIdx.x * TILE + c - RADIUS;
      tile[r][c] = row >= 0 && row < rows && column >= 0 && column < columns ? x[row * columns + column] : 0.0f;
    }
  }
  __syncthreads();
  const int r = threadIdx.y + RADIUS;
  const int c = threadIdx.x + RADIUS;
  float sum = tile[r][c];
  for (int d = 1; d <= RADIUS; ++d) sum += tile[r - d][c] + tile[r + d][c] + tile[r][c - d] + tile[r][c + d];
  const int row = blockIdx.y * TILE + threadIdx.y;
  const int column = blockIdx.x * TILE + threadIdx.x;
  if (row < rows && column < columns) y[row * columns + column] = sum / (4 * RADIUS + 1);
}

// Each block sorts its own 512 keys.
__global__ void bitonic_sort(const int* x, int* y) {
  __shared__ int keys[512];
  const int t = threadIdx.x;
  keys[t] = x[blockIdx.x * 512 + t];
  __syncthreads();
  for (int size = 2; size <= 512; size *= 2) {
    for (int distance = size / 2; distance > 0; distance /= 2) {
      const int partner = t ^ distance;
      if (partner > t) {
        const int a = keys[t];
        const int b = keys[partner];
        if (((t & size) == 0) == (a > b)) {
          keys[t] = b;
          keys[partner] = a;
        }
      }
      __syncthreads();
    }
  }
  y[blockIdx.x * 512 + t] = keys[t];
}

// Computes each body's acceleration, tile by tile. `w` is the mass, and `n` must be a multiple of the block size.
__global__ void n_body(const float4* bodies, float4* accelerations, int n) {
  __shared__ float4 tile[128];
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const float4 body = bodies[i];
  float4 acceleration = {0.0f, 0.0f, 0.0f, 0.0f};
  for (int start = 0; start < n; start += blockDim.x) {
    tile[threadIdx.x] = bodies[start + threadIdx.x];
    __syncthreads();
    for (int j = 0; j < blockDim.x; ++j) {
      const float dx = tile[j].x - body.x;
      const float dy = tile[j].y - body.y;
      const float dz = tile[j].z - body.z;
      const float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + 0.01f);
      const float strength = tile[j].w * inverse * inverse * inverse;
      acceleration.x += dx * strength;
      acceleration.y += dy * strength;
      acceleration.z += dz * strength;
    }
    __syncthreads();
  }
  accelerations[i] = acceleration;
}
