// What a kernel can ask of the simulator. primitives.h gives these their device names.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  uint32_t x, y, z;
} sim_dim3;

typedef struct {
  sim_dim3 thread_index, block_index, block_size, grid_size;
} sim_indices;

// The running kernel thread's threadIdx, blockIdx, blockDim and gridDim.
extern const sim_indices *sim_own_indices;

typedef struct {
  const char *image;
  const char *name;
  void (*body)(const void *args);
  size_t args_bytes;
} sim_kernel;

// kernels.c
bool sim_register_kernel(sim_kernel kernel);

// access.c
typedef enum { SIM_WEAK, SIM_RELAXED, SIM_ACQUIRE, SIM_RELEASE } sim_order;
void sim_load(void *value, const void *from, size_t bytes, sim_order order);
void sim_store(void *to, const void *value, size_t bytes, sim_order order);
uint32_t sim_atomic_add(uint32_t *to, uint32_t value, uint32_t last);

// warps.c
bool sim_spin(void);
uint64_t sim_clock(void);

// grid.c
void sim_pdl_wait(void);
void sim_pdl_trigger(void);

// block.c. A `threads` of 0 means the whole block.
void *sim_shared_object(const void *tag, size_t bytes);
float sim_shuffle_xor(float value, int lane_mask);
bool sim_barrier(uint32_t id, uint32_t threads, bool vote);

// cluster.c
void sim_cluster_arrive(void);
void sim_cluster_wait(void);
void sim_mbarrier_init(uint64_t *mbarrier);
void sim_mbarrier_arrive(uint64_t *mbarrier, uint32_t bytes);
void sim_mbarrier_wait(uint64_t *mbarrier, uint32_t parity);
void sim_store_async(uint32_t block, float *to, float value, uint64_t *mbarrier);

// floats.c
float sim_float_from_f16(uint32_t bits);
uint32_t sim_f16_from_float(float value);
uint32_t sim_bf16_from_float(float value);
uint32_t sim_add_f16x2(uint32_t a, uint32_t b);
uint32_t sim_add_bf16x2(uint32_t a, uint32_t b);

#ifdef __cplusplus
}
#endif
