// All inline PTX, named for order and scope. The CPU simulator replaces
// this header and compiles every other kernel source unchanged.
//
// Beyond it, kernels use only threadIdx, blockIdx, blockDim, gridDim, min and max. They reach
// global memory through these loads and stores alone: nvcc moves plain loads above the PDL wait.
#ifndef ALLSUM_KERNELS_PRIMITIVES_CUH
#define ALLSUM_KERNELS_PRIMITIVES_CUH

#include <stdint.h>

#define ALLSUM_DEVICE static __device__ __forceinline__
#define ALLSUM_COLD static __device__ __noinline__
#define ALLSUM_PRAGMA(text) _Pragma(#text)
#define ALLSUM_UNROLL ALLSUM_PRAGMA(unroll)
#define ALLSUM_UNROLL_BY(count) ALLSUM_PRAGMA(unroll(count))

// Opens a kernel whose one parameter is `args`. Two blocks of 512 threads fit on an SM.
#define ALLSUM_KERNEL(name, Args) \
  extern "C" __global__ __launch_bounds__(512, 2) void name(const __grid_constant__ Args args)

struct alignas(16) Packet {
  uint32_t word[4];
};

struct FloatPair {
  float low, high;
};

// ---- Weak accesses: for memory that is private, or ordered by a flag or a kernel boundary -------

#define ALLSUM_PACKET_LOAD(name, instruction)                                         \
  ALLSUM_DEVICE Packet name(const Packet *from) {                                     \
    Packet p;                                                                         \
    asm volatile(instruction ".v4.u32 {%0, %1, %2, %3}, [%4];"                        \
                 : "=r"(p.word[0]), "=r"(p.word[1]), "=r"(p.word[2]), "=r"(p.word[3]) \
                 : "l"(from)                                                          \
                 : "memory");                                                         \
    return p;                                                                         \
  }

#define ALLSUM_PACKET_STORE(name, instruction)                                            \
  ALLSUM_DEVICE void name(Packet *to, Packet p) {                                         \
    asm volatile(instruction ".v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(p.word[0]), \
                 "r"(p.word[1]), "r"(p.word[2]), "r"(p.word[3])                           \
                 : "memory");                                                             \
  }

#define ALLSUM_LOAD(name, Type, instruction, constraint)                                   \
  ALLSUM_DEVICE Type name(const Type *from) {                                              \
    Type value;                                                                            \
    asm volatile(instruction " %0, [%1];" : "=" constraint(value) : "l"(from) : "memory"); \
    return value;                                                                          \
  }

#define ALLSUM_STORE(name, Type, instruction, constraint)                           \
  ALLSUM_DEVICE void name(Type *to, Type value) {                                   \
    asm volatile(instruction " [%0], %1;" ::"l"(to), constraint(value) : "memory"); \
  }

ALLSUM_PACKET_LOAD(load_weak, "ld.global")
ALLSUM_PACKET_STORE(store_weak, "st.global")
ALLSUM_LOAD(load_weak, uint64_t, "ld.global.u64", "l")
ALLSUM_STORE(store_weak, uint64_t, "st.global.u64", "l")
ALLSUM_LOAD(load_weak, uint16_t, "ld.global.u16", "h")
ALLSUM_STORE(store_weak, uint16_t, "st.global.u16", "h")
ALLSUM_LOAD(load_weak, uint32_t, "ld.global.u32", "r")
ALLSUM_STORE(store_weak, uint32_t, "st.global.u32", "r")

ALLSUM_DEVICE uint8_t load_weak(const uint8_t *from) {
  uint32_t value;
  asm volatile("ld.global.u8 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
  return static_cast<uint8_t>(value);
}

ALLSUM_DEVICE void store_weak(uint8_t *to, uint8_t value) {
  asm volatile("st.global.u8 [%0], %1;" ::"l"(to), "r"(static_cast<uint32_t>(value)) : "memory");
}

// ---- Strong accesses at system scope. A packet is atomic per word, not as a whole ---------------

ALLSUM_PACKET_LOAD(load_relaxed_sys, "ld.relaxed.sys.global")
ALLSUM_PACKET_STORE(store_relaxed_sys, "st.relaxed.sys.global")
ALLSUM_LOAD(load_relaxed_sys, uint32_t, "ld.relaxed.sys.global.u32", "r")
ALLSUM_STORE(store_relaxed_sys, uint32_t, "st.relaxed.sys.global.u32", "r")
ALLSUM_LOAD(load_relaxed_sys, uint64_t, "ld.relaxed.sys.global.u64", "l")
ALLSUM_STORE(store_relaxed_sys, uint64_t, "st.relaxed.sys.global.u64", "l")
ALLSUM_LOAD(load_acquire_sys, uint32_t, "ld.acquire.sys.global.u32", "r")
ALLSUM_LOAD(load_acquire_sys, uint64_t, "ld.acquire.sys.global.u64", "l")
ALLSUM_STORE(store_release_sys, uint32_t, "st.release.sys.global.u32", "r")
ALLSUM_STORE(store_release_sys, uint64_t, "st.release.sys.global.u64", "l")

// ---- Atomics, for this GPU's own memory only: a PCIe link has none ------------------------------
//
// Both keep ptxas from merging a warp's adds to one address, which slows a thread that adds alone.

// Adds 1, wraps after `last`, and returns the old value.
ALLSUM_DEVICE uint32_t increment_relaxed_gpu(uint32_t *to, uint32_t last) {
  uint32_t old;
  asm volatile("atom.relaxed.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(old)
               : "l"(to), "r"(last)
               : "memory");
  return old;
}

// `value` is below 2^31, so the address is `to`, though ptxas cannot tell.
ALLSUM_DEVICE void add_relaxed_gpu(uint32_t *to, uint32_t value) {
  asm volatile("red.relaxed.gpu.global.add.u32 [%0], %1;" ::"l"(to + (value >> 31)), "r"(value)
               : "memory");
}

// ---- Waiting ------------------------------------------------------------------------------------

// Call after each poll that failed. True about once a millisecond: time for the slow checks.
ALLSUM_DEVICE bool spin(uint32_t &polls) { return ++polls % 2048 == 0; }

ALLSUM_DEVICE uint64_t clock_ns() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// sm_80 has neither PDL nor clusters, and the host asks it for neither.
#if __CUDA_ARCH__ >= 900
#define ALLSUM_SM90_ASM(...) asm volatile(__VA_ARGS__)
#else
#define ALLSUM_SM90_ASM(...)
#endif

// Waits until the stream's earlier kernels have finished and their stores are visible.
// The loop runs once. Without it, ptxas puts off the work before the wait until after it.
ALLSUM_DEVICE void pdl_wait() {
  ALLSUM_SM90_ASM(
      "{ .reg .pred never; .reg .u32 bytes;"
      "mov.u32 bytes, %dynamic_smem_size; setp.eq.u32 never, bytes, 0xFFFFFFFF;"
      "again: griddepcontrol.wait; @never bra.uni again; }" :: : "memory");
}

// Once every block has called this or ended, the next kernel may start.
ALLSUM_DEVICE void pdl_trigger() { ALLSUM_SM90_ASM("griddepcontrol.launch_dependents;"); }

// ---- Warps and blocks ---------------------------------------------------------------------------

// The block's one uninitialised object of this type.
template <class T>
ALLSUM_DEVICE T &shared_memory() {
  __shared__ T object;
  return object;
}

// All 32 lanes take part.
ALLSUM_DEVICE float shuffle_xor(float value, int lane_mask) {
  return __shfl_xor_sync(0xFFFFFFFF, value, lane_mask);
}

ALLSUM_DEVICE float shuffle_from(float value, uint32_t lane) {
  return __shfl_sync(0xFFFFFFFF, value, static_cast<int>(lane));
}

// Each returns its argument, in a way that makes ptxas compute it here and keep it in a register,
// rather than at its use, where that delays the exchange. All 32 lanes take part.
template <class Word>
ALLSUM_DEVICE Word pin_in_register(Word value) {
  return __shfl_xor_sync(0xFFFFFFFF, value, 0);
}

template <class T>
ALLSUM_DEVICE T *pin_in_register(T *global) {
  return reinterpret_cast<T *>(__shfl_xor_sync(0xFFFFFFFF, reinterpret_cast<uint64_t>(global), 0));
}

ALLSUM_DEVICE uint32_t shared_address(const void *object) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(object));
}

template <class T>
ALLSUM_DEVICE T *pin_shared_in_register(T *shared) {
  return static_cast<T *>(__cvta_shared_to_generic(pin_in_register(shared_address(shared))));
}

// Keeps the compiler from reusing what it has derived from the word, such as its unpacked halves.
ALLSUM_DEVICE void opaque_to_compiler(uint32_t &word) { asm volatile("" : "+r"(word)); }

ALLSUM_DEVICE void sync_block() { __syncthreads(); }

ALLSUM_DEVICE bool sync_block_or(bool vote) { return __syncthreads_or(vote) != 0; }

// A barrier among whole warps of the block; `id` is 1 to 15.
ALLSUM_DEVICE void sync_warps(uint32_t id, uint32_t threads) {
  asm volatile("barrier.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// ---- Clusters of two or more blocks, along x ----------------------------------------------------

// Sets up an mbarrier for one arrival a phase. The cluster barrier then publishes it.
ALLSUM_DEVICE void mbarrier_init_cluster(uint64_t *mbarrier) {
  ALLSUM_SM90_ASM(
      "mbarrier.init.shared::cta.b64 [%0], 1;"
      "fence.mbarrier_init.release.cluster;" ::"r"(shared_address(mbarrier)) : "memory");
}

ALLSUM_DEVICE void cluster_arrive_relaxed() {
  ALLSUM_SM90_ASM("barrier.cluster.arrive.relaxed;" :: : "memory");
}

ALLSUM_DEVICE void cluster_wait() { ALLSUM_SM90_ASM("barrier.cluster.wait;" :: : "memory"); }

// The phase's one arrival. The phase ends when `bytes` have come from store_async_cluster.
ALLSUM_DEVICE void mbarrier_arrive_expect(uint64_t *mbarrier, uint32_t bytes) {
  ALLSUM_SM90_ASM(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(mbarrier)),
      "r"(bytes) : "memory");
}

// Waits for the end of the phase with this parity; the first phase has parity 0. Acquires shared
// memory alone, since a full acquire would empty the L1 cache.
ALLSUM_DEVICE void mbarrier_wait(uint64_t *mbarrier, uint32_t parity) {
  ALLSUM_SM90_ASM(
      "{ .reg .pred done;"
      "again: mbarrier.try_wait.parity.relaxed.cluster.shared::cta.b64 done, [%0], %1;"
      "@!done bra again; }"
      "fence.acquire.sync_restrict::shared::cluster.cluster;" ::"r"(shared_address(mbarrier)),
      "r"(parity) : "memory");
}

// Stores to `block`'s copy of the shared float `to`, and counts 4 bytes on its copy of `mbarrier`.
ALLSUM_DEVICE void store_async_cluster(uint32_t block, float *to, float value, uint64_t *mbarrier) {
  ALLSUM_SM90_ASM(
      "{ .reg .b32 to, mbarrier;"
      "mapa.shared::cluster.u32 to, %0, %3;"
      "mapa.shared::cluster.u32 mbarrier, %1, %3;"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [to], %2, [mbarrier]; }" ::
          "r"(shared_address(to)),
      "r"(shared_address(mbarrier)), "f"(value), "r"(block) : "memory");
}

// ---- Arithmetic: rounded to nearest even, subnormals kept, never contracted ---------------------

ALLSUM_DEVICE float add_rn(float a, float b) { return __fadd_rn(a, b); }
ALLSUM_DEVICE float mul_rn(float a, float b) { return __fmul_rn(a, b); }
ALLSUM_DEVICE float fma_rn(float a, float b, float c) { return __fmaf_rn(a, b, c); }
ALLSUM_DEVICE float div_rn(float a, float b) { return __fdiv_rn(a, b); }
ALLSUM_DEVICE float rsqrt_rn(float a) { return __frsqrt_rn(a); }
ALLSUM_DEVICE float min_number(float a, float b) { return fminf(a, b); }  // a NaN loses; -0 < 0
ALLSUM_DEVICE float max_number(float a, float b) { return fmaxf(a, b); }
ALLSUM_DEVICE uint32_t lowest_bit(uint32_t mask) { return __ffs(static_cast<int>(mask)) - 1; }
ALLSUM_DEVICE float float_from_bits(uint32_t bits) { return __uint_as_float(bits); }
ALLSUM_DEVICE uint32_t bits_from_float(float value) { return __float_as_uint(value); }

ALLSUM_DEVICE FloatPair unpack_f16x2(uint32_t word) {
  FloatPair pair;
  asm("{ .reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
      : "=f"(pair.low), "=f"(pair.high)
      : "r"(word));
  return pair;
}

ALLSUM_DEVICE uint32_t pack_f16x2(FloatPair pair) {
  uint32_t word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(pair.high), "f"(pair.low));
  return word;
}

ALLSUM_DEVICE uint32_t pack_bf16x2(FloatPair pair) {
  uint32_t word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(pair.high), "f"(pair.low));
  return word;
}

#if __CUDA_ARCH__ >= 900
constexpr bool kConvertsToE4m3 = true;
#else
constexpr bool kConvertsToE4m3 = false;
#endif

// Saturates. Only if kConvertsToE4m3.
ALLSUM_DEVICE uint32_t pack_e4m3x2([[maybe_unused]] FloatPair pair) {
  uint16_t codes = 0;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(pair.high), "f"(pair.low));
#endif
  return codes;
}

ALLSUM_DEVICE uint32_t add_f16x2(uint32_t a, uint32_t b) {
  uint32_t sum;
  asm("add.rn.f16x2 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
  return sum;
}

// a * 1 + b, since sm_80 has no bf16 add.
ALLSUM_DEVICE uint32_t add_bf16x2(uint32_t a, uint32_t b) {
  uint32_t sum;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(0x3F803F80), "r"(b));
  return sum;
}

#endif  // ALLSUM_KERNELS_PRIMITIVES_CUH
