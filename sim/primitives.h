// Replaces csrc/kernels/core/primitives.cuh, which documents each name. It is included first and
// claims that header's guard.
#ifndef ALLSUM_KERNELS_PRIMITIVES_CUH
#define ALLSUM_KERNELS_PRIMITIVES_CUH

#include <stdint.h>

#include "sim/device.h"

#define ALLSUM_DEVICE static inline
#define ALLSUM_COLD [[maybe_unused]] static
#define ALLSUM_UNROLL
#define ALLSUM_UNROLL_BY(count)

// The build defines SIM_IMAGE. The second macro expands a `name` that is itself a macro.
#define ALLSUM_KERNEL(name, Args) SIM_KERNEL(name, Args)
#define SIM_KERNEL(name, Args)                                                             \
  static void name(const Args &args);                                                      \
  static const bool name##_is_registered = sim_register_kernel(                            \
      {SIM_IMAGE, #name, [](const void *args) { name(*static_cast<const Args *>(args)); }, \
       sizeof(Args)});                                                                     \
  static void name([[maybe_unused]] const Args &args)

#define threadIdx (sim_own_indices->thread_index)
#define blockIdx (sim_own_indices->block_index)
#define blockDim (sim_own_indices->block_size)
#define gridDim (sim_own_indices->grid_size)

template <class A, class B>
static inline auto min(A a, B b) {
  using Common = decltype(a + b);
  return Common(a) < Common(b) ? Common(a) : Common(b);
}

template <class A, class B>
static inline auto max(A a, B b) {
  using Common = decltype(a + b);
  return Common(a) > Common(b) ? Common(a) : Common(b);
}

struct alignas(16) Packet {
  uint32_t word[4];
};

struct FloatPair {
  float low, high;
};

// ---- Global memory ------------------------------------------------------------------------------

// Not inlined, or each call site would get a stack slot for the sanitizers to guard.
#define SIM_ACCESS [[gnu::noinline, maybe_unused]] static

#define SIM_LOAD(name, Type, order)              \
  SIM_ACCESS Type name(const Type *from) {       \
    Type value;                                  \
    sim_load(&value, from, sizeof value, order); \
    return value;                                \
  }

#define SIM_STORE(name, Type, order) \
  SIM_ACCESS void name(Type *to, Type value) { sim_store(to, &value, sizeof value, order); }

SIM_LOAD(load_weak, Packet, SIM_WEAK)
SIM_STORE(store_weak, Packet, SIM_WEAK)
SIM_LOAD(load_weak, uint64_t, SIM_WEAK)
SIM_STORE(store_weak, uint64_t, SIM_WEAK)
SIM_LOAD(load_weak, uint8_t, SIM_WEAK)
SIM_STORE(store_weak, uint8_t, SIM_WEAK)
SIM_LOAD(load_weak, uint16_t, SIM_WEAK)
SIM_STORE(store_weak, uint16_t, SIM_WEAK)
SIM_LOAD(load_weak, uint32_t, SIM_WEAK)
SIM_STORE(store_weak, uint32_t, SIM_WEAK)

SIM_LOAD(load_relaxed_sys, Packet, SIM_RELAXED)
SIM_STORE(store_relaxed_sys, Packet, SIM_RELAXED)
SIM_LOAD(load_relaxed_sys, uint32_t, SIM_RELAXED)
SIM_STORE(store_relaxed_sys, uint32_t, SIM_RELAXED)
SIM_LOAD(load_relaxed_sys, uint64_t, SIM_RELAXED)
SIM_STORE(store_relaxed_sys, uint64_t, SIM_RELAXED)
SIM_LOAD(load_acquire_sys, uint32_t, SIM_ACQUIRE)
SIM_LOAD(load_acquire_sys, uint64_t, SIM_ACQUIRE)
SIM_STORE(store_release_sys, uint32_t, SIM_RELEASE)
SIM_STORE(store_release_sys, uint64_t, SIM_RELEASE)

ALLSUM_DEVICE uint32_t increment_relaxed_gpu(uint32_t *to, uint32_t last) {
  return sim_atomic_add(to, 1, last);
}

ALLSUM_DEVICE void add_relaxed_gpu(uint32_t *to, uint32_t value) {
  sim_atomic_add(to, value, UINT32_MAX);
}

// ---- Waiting ------------------------------------------------------------------------------------

ALLSUM_DEVICE bool spin(uint32_t &polls) {
  ++polls;
  return sim_spin();
}

ALLSUM_DEVICE uint64_t clock_ns() { return sim_clock(); }
ALLSUM_DEVICE void pdl_wait() { sim_pdl_wait(); }
ALLSUM_DEVICE void pdl_trigger() { sim_pdl_trigger(); }

// ---- Warps, blocks and clusters -----------------------------------------------------------------

template <class T>
ALLSUM_DEVICE T &shared_memory() {
  static char tag;
  return *static_cast<T *>(sim_shared_object(&tag, sizeof(T)));
}

ALLSUM_DEVICE float shuffle_xor(float value, int lane_mask) {
  return sim_shuffle_xor(value, lane_mask);
}

ALLSUM_DEVICE float shuffle_from(float value, uint32_t lane) {
  return sim_shuffle_xor(value, static_cast<int>((lane ^ threadIdx.x) % 32));
}

// These only steer the GPU's compiler.
template <class T>
ALLSUM_DEVICE T pin_in_register(T value) {
  return value;
}

template <class T>
ALLSUM_DEVICE T *pin_shared_in_register(T *shared) {
  return shared;
}

ALLSUM_DEVICE void opaque_to_compiler(uint32_t & /*word*/) {}

ALLSUM_DEVICE void sync_block() { sim_barrier(0, 0, false); }
ALLSUM_DEVICE bool sync_block_or(bool vote) { return sim_barrier(0, 0, vote); }
ALLSUM_DEVICE void sync_warps(uint32_t id, uint32_t threads) { sim_barrier(id, threads, false); }

ALLSUM_DEVICE void cluster_arrive_relaxed() { sim_cluster_arrive(); }
ALLSUM_DEVICE void cluster_wait() { sim_cluster_wait(); }
ALLSUM_DEVICE void mbarrier_init_cluster(uint64_t *mbarrier) { sim_mbarrier_init(mbarrier); }

ALLSUM_DEVICE void mbarrier_arrive_expect(uint64_t *mbarrier, uint32_t bytes) {
  sim_mbarrier_arrive(mbarrier, bytes);
}

ALLSUM_DEVICE void mbarrier_wait(uint64_t *mbarrier, uint32_t parity) {
  sim_mbarrier_wait(mbarrier, parity);
}

ALLSUM_DEVICE void store_async_cluster(uint32_t block, float *to, float value, uint64_t *mbarrier) {
  sim_store_async(block, to, value, mbarrier);
}

// ---- Arithmetic ---------------------------------------------------------------------------------

ALLSUM_DEVICE uint32_t lowest_bit(uint32_t mask) { return __builtin_ctz(mask); }
ALLSUM_DEVICE float float_from_bits(uint32_t bits) { return __builtin_bit_cast(float, bits); }
ALLSUM_DEVICE uint32_t bits_from_float(float value) { return __builtin_bit_cast(uint32_t, value); }

// A GPU makes one NaN only, whatever the operands.
ALLSUM_DEVICE float sim_result(float value) {
  return __builtin_isnan(value) ? float_from_bits(0x7FFFFFFF) : value;
}

ALLSUM_DEVICE float add_rn(float a, float b) { return sim_result(a + b); }
ALLSUM_DEVICE float mul_rn(float a, float b) { return sim_result(a * b); }
ALLSUM_DEVICE float fma_rn(float a, float b, float c) {
  return sim_result(__builtin_fmaf(a, b, c));
}
ALLSUM_DEVICE float div_rn(float a, float b) { return sim_result(a / b); }
ALLSUM_DEVICE float rsqrt_rn(float a) { return sim_result(float(1.0 / __builtin_sqrt(a))); }

ALLSUM_DEVICE float min_number(float a, float b) {
  return sim_result(__builtin_isnan(b) || a < b || (a == b && __builtin_signbit(a)) ? a : b);
}

ALLSUM_DEVICE float max_number(float a, float b) { return sim_result(-min_number(-a, -b)); }

// As on sm_80, whose conversion in software is thus the one that is tested here.
constexpr bool kConvertsToE4m3 = false;
ALLSUM_DEVICE uint32_t pack_e4m3x2(FloatPair /*pair*/) { return 0; }

ALLSUM_DEVICE FloatPair unpack_f16x2(uint32_t word) {
  return {sim_float_from_f16(word & 0xFFFF), sim_float_from_f16(word >> 16)};
}

ALLSUM_DEVICE uint32_t pack_f16x2(FloatPair pair) {
  return sim_f16_from_float(pair.low) | sim_f16_from_float(pair.high) << 16;
}

ALLSUM_DEVICE uint32_t pack_bf16x2(FloatPair pair) {
  return sim_bf16_from_float(pair.low) | sim_bf16_from_float(pair.high) << 16;
}

ALLSUM_DEVICE uint32_t add_f16x2(uint32_t a, uint32_t b) { return sim_add_f16x2(a, b); }
ALLSUM_DEVICE uint32_t add_bf16x2(uint32_t a, uint32_t b) { return sim_add_bf16x2(a, b); }

#endif  // ALLSUM_KERNELS_PRIMITIVES_CUH
