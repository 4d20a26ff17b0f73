// c = a @ b.T in float16 for Hopper, in tiles of 128 x 64 x 64. A producer warp feeds two consumer warpgroups, and the
// two blocks of a cluster share each tile of b. The tests remove each line that ends in a label.
#include <cuda.h>

constexpr unsigned stage_count = 2, a_bytes = 128 * 128, b_bytes = 64 * 128, stage_bytes = a_bytes + b_bytes;

__device__ unsigned to_shared(const void* pointer) { return __cvta_generic_to_shared(pointer); }

__device__ void wait_for_phase(unsigned long long& mbarrier, unsigned parity) {
  for (unsigned is_done = 0; is_done == 0;)
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                 : "=r"(is_done) : "r"(to_shared(&mbarrier)), "r"(parity) : "memory");
}

__device__ unsigned long long describe_tile(unsigned address) { return (address & 0x3FFFF) / 16 | 64ULL << 32 | 1ULL << 62; }

#define EIGHT(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])

__device__ void multiply(float (&d)[32], unsigned a, unsigned b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
               "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, %32, %33, 1, 1, 1, 0, 0;"
               : EIGHT(0), EIGHT(8), EIGHT(16), EIGHT(24) : "l"(describe_tile(a)), "l"(describe_tile(b)));
}

__global__ void __cluster_dims__(2, 1, 1) gemm(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b,
                                               const __grid_constant__ CUtensorMap c, int step_count) {
  extern __shared__ __align__(1024) char stages[];
  __shared__ __align__(128) float results[2][64][64];
  __shared__ unsigned long long full[stage_count], empty[stage_count];
  const int warpgroup = threadIdx.x / 128, thread = threadIdx.x % 128, rank = blockIdx.x % 2;
  const int row = blockIdx.x * 128, column = blockIdx.y * 64;
  if (threadIdx.x < stage_count) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(to_shared(full + thread)));
    asm volatile("mbarrier.init.shared.b64 [%0], 4;" ::"r"(to_shared(empty + thread)));
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");  // init fence
  }
  __syncwarp();
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");  // first cluster barrier

  if (warpgroup == 2) {
    for (int step = 0; thread == 0 && step < step_count; ++step) {
      const unsigned s = step % stage_count, stage = to_shared(stages + s * stage_bytes), mbarrier = to_shared(full + s);
      wait_for_phase(empty[s], (step / stage_count + 1) % 2);  // empty wait
      asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(mbarrier), "r"(stage_bytes) : "memory");
      asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                   ::"r"(stage), "l"(&a), "r"(step * 64), "r"(row), "r"(mbarrier) : "memory");
      asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1, {%2, %3}], [%4], 3;"
                   ::"r"(stage + a_bytes + rank * b_bytes / 2), "l"(&b), "r"(step * 64), "r"(column + rank * 32), "r"(mbarrier) : "memory");
    }
  } else {
    float d[32] = {};
    for (int step = 0; step < step_count; ++step) {
      const unsigned s = step % stage_count, stage = to_shared(stages + s * stage_bytes);
      wait_for_phase(full[s], step / stage_count % 2);  // full wait
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");  // wgmma fence
#pragma unroll
      for (int i = 0; i < 4; ++i) multiply(d, stage + warpgroup * a_bytes / 2 + i * 32, stage + a_bytes + i * 32);
      asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");  // wgmma commit
      asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");  // stage wait
      if (step > 0 && thread < 2)
        asm volatile("{.reg .b32 t; mapa.shared::cluster.u32 t, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [t];}"
                     ::"r"(to_shared(empty + (step - 1) % stage_count)), "r"(thread) : "memory");
    }
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");  // accumulator wait
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      asm volatile("" : "+f"(d[i])::"memory");
      results[warpgroup][thread / 32 * 16 + thread % 32 / 4 + i / 2 % 2 * 8][i / 4 * 8 + thread % 4 * 2 + i % 2] = d[i];
    }
    asm volatile("fence.proxy.async;" ::: "memory");  // proxy fence
    asm volatile("bar.sync %0, 128;" ::"r"(1 + warpgroup) : "memory");  // named barrier
    if (thread == 0) {
      asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                   ::"l"(&c), "r"(column), "r"(row + warpgroup * 64), "r"(to_shared(results[warpgroup])) : "memory");
      asm volatile("cp.async.bulk.commit_group;" ::: "memory");  // store commit
      asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");  // store wait
    }
  }
  __syncwarp();
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");  // last cluster barrier
}
