// What the blocks of a cluster do together: the cluster barrier, mbarriers and st.async.
#include "sim/gpu/threads.h"

enum { MAX_ASYNC_STORES = 1024, INITIALISED = 0x600D };

// What the 64 bits of an mbarrier hold.
typedef struct __attribute__((may_alias)) {
  uint16_t magic;
  uint8_t parity;  // of the phase under way
  bool arrived;
  int32_t bytes_due;  // negative while stores run ahead of the arrival
} mbarrier_state;

typedef struct {
  sim_block *block;
  float *to;
  float value;
  mbarrier_state *mbarrier;
} async_store;

static async_store in_flight[MAX_ASYNC_STORES];
static uint32_t in_flight_count;

static sim_cluster *own_cluster(void) {
  if (!sim_has_sm90()) sim_kernel_fault("clusters and mbarriers need sm_90");
  return sim_self->block->cluster;
}

// ---- The cluster barrier, which does not wait for threads that have exited ----------------------

static void end_phase_if_full(sim_cluster *cluster) {
  if (!cluster->arrived || cluster->arrived < cluster->live_threads) return;
  cluster->arrived = 0;
  cluster->phases++;
  for (uint32_t i = 0; i < cluster->size; i++) sim_wake_block(cluster->blocks[i], SIM_WAIT_CLUSTER);
}

void sim_cluster_arrive(void) {
  sim_cluster *cluster = own_cluster();
  if (sim_self->cluster_arrivals++ != sim_self->cluster_waits) {
    sim_kernel_fault("arrives twice at the cluster barrier");
  }
  cluster->arrived++;
  end_phase_if_full(cluster);
}

void sim_cluster_wait(void) {
  sim_cluster *cluster = own_cluster();
  if (++sim_self->cluster_waits != sim_self->cluster_arrivals) {
    sim_kernel_fault("waits at the cluster barrier without arriving");
  }
  if (cluster->phases < sim_self->cluster_arrivals) sim_park(SIM_WAIT_CLUSTER);
}

void sim_leave_cluster(void) {
  sim_cluster *cluster = sim_self->block->cluster;
  if (sim_self->cluster_arrivals > cluster->phases) cluster->arrived--;
  cluster->live_threads--;
  end_phase_if_full(cluster);
}

// ---- mbarriers ----------------------------------------------------------------------------------

// The address in `block` of an object in this block's shared memory.
static void *counterpart(sim_block *block, const void *object, size_t bytes) {
  size_t offset = (uintptr_t)object - (uintptr_t)sim_self->block->shared;
  if (offset >= block->grid->shared_bytes || offset % bytes) {
    sim_kernel_fault("%p is no aligned address in shared memory", object);
  }
  return block->shared + offset;
}

static mbarrier_state *mbarrier_of(sim_block *block, const uint64_t *mbarrier) {
  mbarrier_state *state = counterpart(block, mbarrier, sizeof *mbarrier);
  if (state->magic != INITIALISED) sim_kernel_fault("uses an mbarrier before it is initialised");
  return state;
}

static void count_bytes(sim_block *block, mbarrier_state *state, int32_t bytes) {
  state->bytes_due += bytes;
  if (!state->arrived || state->bytes_due) return;
  state->arrived = false;
  state->parity ^= 1;
  sim_wake_block(block, SIM_WAIT_MBARRIER);
}

void sim_mbarrier_init(uint64_t *mbarrier) {
  own_cluster();
  mbarrier_state *state = counterpart(sim_self->block, mbarrier, sizeof *mbarrier);
  *state = (mbarrier_state){.magic = INITIALISED};
}

void sim_mbarrier_arrive(uint64_t *mbarrier, uint32_t bytes) {
  mbarrier_state *state = mbarrier_of(sim_self->block, mbarrier);
  if (state->arrived) sim_kernel_fault("arrives twice in one phase of an mbarrier");
  state->arrived = true;
  count_bytes(sim_self->block, state, (int32_t)bytes);
}

void sim_mbarrier_wait(uint64_t *mbarrier, uint32_t parity) {
  const mbarrier_state *state = mbarrier_of(sim_self->block, mbarrier);
  while (state->parity == parity) sim_park(SIM_WAIT_MBARRIER);
}

// ---- st.async -----------------------------------------------------------------------------------

static void deliver_one(void) {
  uint32_t index = sim_random(in_flight_count);
  async_store store = in_flight[index];
  in_flight[index] = in_flight[--in_flight_count];
  *store.to = store.value;
  store.block->async_stores_due--;
  count_bytes(store.block, store.mbarrier, -(int32_t)sizeof store.value);
}

void sim_deliver_async_stores(bool all) {
  while (in_flight_count && (all || !sim_one_in(3))) deliver_one();
}

void sim_store_async(uint32_t block, float *to, float value, uint64_t *mbarrier) {
  sim_cluster *cluster = own_cluster();
  if (cluster->size == 1) sim_kernel_fault("st.async is undefined in a one-block cluster");
  if (block >= cluster->size) sim_kernel_fault("st.async to block %u of %u", block, cluster->size);
  sim_block *target = cluster->blocks[block];
  if (!target->live_threads) sim_kernel_fault("st.async to block %u, which has exited", block);
  if (in_flight_count == MAX_ASYNC_STORES) deliver_one();
  target->async_stores_due++;
  in_flight[in_flight_count++] = (async_store){target, counterpart(target, to, sizeof *to), value,
                                               mbarrier_of(target, mbarrier)};
}
