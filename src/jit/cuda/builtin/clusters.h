// The thread block clusters of sm_90, in terms of PTX.
#pragma once

#include "vector_types.h"

#define __KILN_CLUSTER_SCALAR(name, special_register)         \
  __KILN_INTRINSIC unsigned name() {                          \
    unsigned value = 0;                                       \
    asm("mov.u32 %0, %%" special_register ";" : "=r"(value)); \
    return value;                                             \
  }
#define __KILN_CLUSTER_VECTOR(name, special_register)             \
  __KILN_INTRINSIC dim3 name() {                                  \
    dim3 value;                                                   \
    asm("mov.u32 %0, %%" special_register ".x;" : "=r"(value.x)); \
    asm("mov.u32 %0, %%" special_register ".y;" : "=r"(value.y)); \
    asm("mov.u32 %0, %%" special_register ".z;" : "=r"(value.z)); \
    return value;                                                 \
  }
__KILN_CLUSTER_SCALAR(__clusterRelativeBlockRank, "cluster_ctarank")
__KILN_CLUSTER_SCALAR(__clusterSizeInBlocks, "cluster_nctarank")
__KILN_CLUSTER_VECTOR(__clusterRelativeBlockIdx, "cluster_ctaid")
__KILN_CLUSTER_VECTOR(__clusterDim, "cluster_nctaid")
__KILN_CLUSTER_VECTOR(__clusterIdx, "clusterid")
__KILN_CLUSTER_VECTOR(__clusterGridDimInClusters, "nclusterid")

__KILN_INTRINSIC void __cluster_barrier_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
__KILN_INTRINSIC void __cluster_barrier_arrive_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}
__KILN_INTRINSIC void __cluster_barrier_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
__KILN_INTRINSIC void __threadfence_cluster() { __kiln_fence(); }

__KILN_INTRINSIC void* __cluster_map_shared_rank(const void* pointer, unsigned block_rank) {
  void* mapped_pointer = nullptr;
  asm("mapa.u64 %0, %1, %2;" : "=l"(mapped_pointer) : "l"(pointer), "r"(block_rank));
  return mapped_pointer;
}

__KILN_INTRINSIC unsigned __isCtaShared(const void* pointer) { return __nvvm_isspacep_shared(pointer); }
__KILN_INTRINSIC unsigned __isClusterShared(const void* pointer) { return __nvvm_isspacep_shared_cluster(pointer); }
