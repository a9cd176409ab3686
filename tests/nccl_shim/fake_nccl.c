#include "tests/nccl_shim/fake_nccl.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "csrc/nccl_shim/nccl_symbols.h"
#include "tests/nccl_shim/fixture.h"

enum { BOOTSTRAPS = 32, MEMBERS = 24, MOST_PENDING = 24 };

typedef struct {
  atomic_int arrivals;
  struct {
    bool has_joined;
    int color, key;
  } members[MEMBERS];
  atomic_int splits[4];  // the bootstraps of its children, or 0
} bootstrap;

// Shared by the processes.
static struct {
  atomic_int bootstraps_made;
  bootstrap bootstraps[BOOTSTRAPS];
} *world;

struct ncclComm {
  bootstrap *bootstrap;
  int member, expected;  // in the bootstrap, which for a split includes the other colours
  int rank, size, device, splits;
  bool blocks;
  _Atomic(ncclResult_t) state;
  ncclComm_t child, *child_destination;  // of a split under way
};

fake_nccl_state fake_nccl;

static _Thread_local struct {
  int depth, count;
  ncclComm_t pending[MOST_PENDING];
  bool is_calling;  // the fake itself is calling a public name
} group;

void backend_before_ranks(void) {
  if (world) munmap(world, sizeof *world);
  world = mmap(NULL, sizeof *world, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  CHECK(world != MAP_FAILED);
}

void backend_on_rank(void) { setenv("ALLSUM_WORKSPACE", "1 MiB", 1); }

bool shim_is_nccl_code(__attribute__((unused)) const void *address) { return group.is_calling; }

void fake_nccl_fail(ncclComm_t comm, ncclResult_t state) { comm->state = state; }

// ---- Bootstrap ----------------------------------------------------------------------------------

static int new_bootstrap(void) {
  int number = ++world->bootstraps_made;
  CHECK(number < BOOTSTRAPS);
  return number;
}

static ncclComm_t new_comm(int number, int member, int expected, int color, int key) {
  ncclComm_t comm = calloc(1, sizeof *comm);
  CHECK(comm);
  fake_nccl.live_comms++;
  bootstrap *shared = comm->bootstrap = &world->bootstraps[number];
  comm->member = member;
  comm->expected = expected;
  comm->blocks = true;
  shared->members[member].has_joined = true;
  shared->members[member].color = color;
  shared->members[member].key = key;
  CU_CHECK(CtxGetDevice, &comm->device);
  return comm;
}

static bool all_have_arrived(ncclComm_t comm) {
  const bootstrap *shared = comm->bootstrap;
  if (shared->arrivals < comm->expected) return false;
  for (int member = 0; member < MEMBERS; member++) {
    if (!shared->members[member].has_joined) continue;
    if (shared->members[member].color != shared->members[comm->member].color) continue;
    comm->size++;
    comm->rank += shared->members[member].key < shared->members[comm->member].key;
  }
  return true;
}

static void free_comm(ncclComm_t comm) {
  fake_nccl.live_comms--;
  free(comm);
}

static ncclResult_t advance(ncclComm_t comm) {
  ncclComm_t child = comm->child;
  if (comm->state != ncclInProgress || !all_have_arrived(child ? child : comm)) return comm->state;
  if (child && child->bootstrap->members[child->member].color == NCCL_SPLIT_NOCOLOR) {
    free_comm(child);
  } else if (child) {
    __atomic_store_n(comm->child_destination, child, __ATOMIC_RELEASE);
  }
  comm->child = NULL;
  return comm->state = ncclSuccess;
}

static ncclResult_t start_group(void) {
  group.depth++;
  return ncclSuccess;
}

static ncclResult_t end_group(void) {
  if (group.depth == 0) return ncclInvalidUsage;
  if (--group.depth > 0) return ncclSuccess;
  ncclResult_t result = ncclSuccess;
  for (int i = 0; i < group.count; i++) {
    ncclComm_t comm = group.pending[i];
    comm->state = ncclInProgress;
    (comm->child ? comm->child : comm)->bootstrap->arrivals++;
  }
  while (group.count > 0) {
    ncclComm_t comm = group.pending[--group.count];
    if (!comm->blocks) result = ncclInProgress;
    while (comm->blocks && advance(comm) == ncclInProgress) job_sleep(1e-4);
  }
  return result;
}

ncclResult_t pncclGroupSimulateEnd(ncclSimInfo_t *estimate) {
  (void)estimate;
  return end_group();
}

static ncclResult_t submit(ncclComm_t comm) {
  start_group();
  CHECK(group.count < MOST_PENDING);
  group.pending[group.count++] = comm;
  return end_group();
}

// ---- Communicators ------------------------------------------------------------------------------

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  *id = (ncclUniqueId){{(char)new_bootstrap()}};
  CHECK(getentropy(id->internal + 1, 8) == 0);
  return ncclSuccess;
}

ncclResult_t pncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank,
                                     ncclConfig_t *config) {
  if (!comm || rank < 0 || rank >= size) return ncclInvalidArgument;
  *comm = new_comm(id.internal[0], rank, size, 0, rank);
  (*comm)->blocks = !config || config->blocking != 0;
  return submit(*comm);
}

ncclResult_t pncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank) {
  return pncclCommInitRankConfig(comm, size, id, rank, NULL);
}

ncclResult_t pncclCommInitRankScalable(ncclComm_t *comm, int size, int rank, int id_count,
                                       ncclUniqueId *ids, ncclConfig_t *config) {
  (void)id_count;
  return pncclCommInitRankConfig(comm, size, ids[0], rank, config);
}

ncclResult_t pncclCommInitAll(ncclComm_t *comms, int size, const int *devices) {
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  start_group();
  for (int rank = 0; rank < size; rank++) {
    pncclCommInitRank(&comms[rank], size, id, rank);
    comms[rank]->device = devices ? devices[rank] : rank;
  }
  return end_group();
}

// NCCL asks by the public name, so a preloaded library gets the call.
static ncclResult_t ensure_ready(ncclComm_t comm) {
  ncclResult_t state = ncclSuccess;
  group.is_calling = true;
  ncclResult_t asked = ncclCommGetAsyncError(comm, &state);
  group.is_calling = false;
  return asked != ncclSuccess || state == ncclInProgress ? ncclInvalidArgument : state;
}

static ncclResult_t make_child(ncclComm_t parent, int expected, int color, int key,
                               ncclComm_t *child) {
  ncclResult_t ready = ensure_ready(parent);
  if (ready != ncclSuccess) return ready;
  CHECK(parent->splits < (int)COUNT(parent->bootstrap->splits));
  atomic_int *number = &parent->bootstrap->splits[parent->splits++];
  if (*number == 0) *number = new_bootstrap();
  parent->child = new_comm(*number, parent->member, expected, color, key);
  parent->child->blocks = parent->blocks;
  parent->child_destination = child;
  *child = NULL;
  submit(parent);
  return ncclSuccess;  // as NCCL does, even when it has not blocked
}

ncclResult_t pncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *child,
                            ncclConfig_t *config) {
  (void)config;
  return make_child(comm, comm->size, color, key, child);
}

ncclResult_t pncclCommShrink(ncclComm_t comm, int *excluded, int excluded_count, ncclComm_t *child,
                             ncclConfig_t *config, int flags) {
  (void)excluded, (void)config, (void)flags;
  return make_child(comm, comm->size - excluded_count, 0, comm->rank, child);
}

ncclResult_t pncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
  if (!comm || !state) return ncclInvalidArgument;
  *state = advance(comm);
  return ncclSuccess;
}

ncclResult_t pncclCommAbort(ncclComm_t comm) {
  if (comm && comm->child) {
    *comm->child_destination = NULL;  // NCCL's job may write there until now
    free_comm(comm->child);
  }
  if (comm) free_comm(comm);
  return ncclSuccess;
}

ncclResult_t pncclCommDestroy(ncclComm_t comm) {
  ncclResult_t ready = comm ? ensure_ready(comm) : ncclSuccess;
  return ready == ncclSuccess ? pncclCommAbort(comm) : ready;
}

ncclResult_t pncclCommRevoke(ncclComm_t comm, int flags) {
  (void)comm;
  return flags ? ncclInvalidArgument : ncclSuccess;
}

#define GETTER(name, field)                            \
  ncclResult_t pnccl##name(ncclComm_t comm, int *to) { \
    *to = comm->field;                                 \
    return ensure_ready(comm);                         \
  }                                                    \
  ncclResult_t nccl##name(ncclComm_t comm, int *to) { return pnccl##name(comm, to); }

GETTER(CommCount, size)
GETTER(CommUserRank, rank)
GETTER(CommCuDevice, device)

const char *pncclGetLastError(ncclComm_t comm) {
  (void)comm;
  return "the fake's text";
}

// ---- Collectives --------------------------------------------------------------------------------

static ncclResult_t move(const void *input, void *output, size_t count, ncclDataType_t type,
                         ncclComm_t comm, cudaStream_t stream) {
  (void)input, (void)output, (void)count, (void)stream;
  if (!comm || (unsigned)type >= ncclNumTypes) return ncclInvalidArgument;
  fake_nccl.collectives++;
  return ensure_ready(comm);
}

static ncclResult_t reduce(const void *input, void *output, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  (void)op;
  return move(input, output, count, type, comm, stream);
}

void *shim_nccl_symbol(const char *name) {
#define ENTRY(call, function) {"pnccl" #call, (void *)(__typeof__(nccl##call) *){function}},
#define NAMED(call) ENTRY(call, pnccl##call)
  // clang-format off
  const struct {
    const char *name;
    void *function;
  } table[] = {
      NAMED(CommInitRank) NAMED(CommInitRankConfig) NAMED(CommInitRankScalable) NAMED(CommInitAll)
      NAMED(CommSplit) NAMED(CommShrink) NAMED(CommDestroy) NAMED(CommAbort) NAMED(CommRevoke)
      NAMED(CommGetAsyncError) NAMED(CommCount) NAMED(CommUserRank) NAMED(CommCuDevice)
      NAMED(GetLastError)
      NAMED(GroupSimulateEnd) ENTRY(GroupStart, start_group) ENTRY(GroupEnd, end_group)
      ENTRY(AllReduce, reduce) ENTRY(ReduceScatter, reduce)
      ENTRY(AllGather, move) ENTRY(AlltoAll, move)};
  // clang-format on
  if (fake_nccl.lacks && strcmp(name, fake_nccl.lacks) == 0) return NULL;
  for (size_t i = 0; i < COUNT(table); i++) {
    if (strcmp(name, table[i].name) == 0) return table[i].function;
  }
  return NULL;
}
