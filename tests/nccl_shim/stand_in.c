#include "tests/nccl_shim/stand_in.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "tests/harness/harness.h"

enum { MEETINGS = 32, SEATS = 24, MOST_PENDING = 24 };

typedef struct {
  atomic_int arrivals;
  struct {
    bool is_taken;
    int color, key;
  } seats[SEATS];
  atomic_int splits[4];  // the meetings of its children, or 0
} meeting;

// Shared by the processes.
static struct {
  atomic_int meetings_made;
  meeting meetings[MEETINGS];
} *world;

struct ncclComm {
  meeting *meeting;
  int seat, expected;  // at the meeting, which for a split includes the other colours
  int rank, size, device, splits;
  bool blocks;
  _Atomic(ncclResult_t) state;
  ncclComm_t child, *child_destination;  // of a split under way
};

stand_in_state stand_in;

static _Thread_local struct {
  int depth, count;
  ncclComm_t pending[MOST_PENDING];
  bool is_calling;
} group;

void stand_in_reset(void) {
  if (world) munmap(world, sizeof *world);
  world = mmap(NULL, sizeof *world, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  CHECK(world != MAP_FAILED);
}

bool stand_in_is_calling(void) { return group.is_calling; }

void stand_in_fail(ncclComm_t comm, ncclResult_t state) { comm->state = state; }

// ---- Meetings -----------------------------------------------------------------------------------

static int new_meeting(void) {
  int number = ++world->meetings_made;
  CHECK(number < MEETINGS);
  return number;
}

static ncclComm_t new_comm(int number, int seat, int expected, int color, int key) {
  ncclComm_t comm = calloc(1, sizeof *comm);
  CHECK(comm);
  stand_in.live_comms++;
  meeting *place = comm->meeting = &world->meetings[number];
  comm->seat = seat;
  comm->expected = expected;
  comm->blocks = true;
  place->seats[seat].is_taken = true;
  place->seats[seat].color = color;
  place->seats[seat].key = key;
  CU_CHECK(CtxGetDevice, &comm->device);
  return comm;
}

static bool has_met(ncclComm_t comm) {
  const meeting *place = comm->meeting;
  if (place->arrivals < comm->expected) return false;
  for (int seat = 0; seat < SEATS; seat++) {
    if (!place->seats[seat].is_taken) continue;
    if (place->seats[seat].color != place->seats[comm->seat].color) continue;
    comm->size++;
    comm->rank += place->seats[seat].key < place->seats[comm->seat].key;
  }
  return true;
}

static void free_comm(ncclComm_t comm) {
  stand_in.live_comms--;
  free(comm);
}

static ncclResult_t advance(ncclComm_t comm) {
  ncclComm_t child = comm->child;
  if (comm->state != ncclInProgress || !has_met(child ? child : comm)) return comm->state;
  if (child && child->meeting->seats[child->seat].color == NCCL_SPLIT_NOCOLOR) {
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
    (comm->child ? comm->child : comm)->meeting->arrivals++;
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
  *id = (ncclUniqueId){{(char)new_meeting()}};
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
  CHECK(parent->splits < (int)COUNT(parent->meeting->splits));
  atomic_int *number = &parent->meeting->splits[parent->splits++];
  if (*number == 0) *number = new_meeting();
  parent->child = new_comm(*number, parent->seat, expected, color, key);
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
  return "the stand-in's text";
}

// ---- Collectives --------------------------------------------------------------------------------

static ncclResult_t move(const void *input, void *output, size_t count, ncclDataType_t type,
                         ncclComm_t comm, cudaStream_t stream) {
  (void)input, (void)output, (void)count, (void)stream;
  if (!comm || (unsigned)type >= ncclNumTypes) return ncclInvalidArgument;
  stand_in.collectives++;
  return ensure_ready(comm);
}

static ncclResult_t reduce(const void *input, void *output, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  (void)op;
  return move(input, output, count, type, comm, stream);
}

void *stand_in_symbol(const char *name) {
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
  if (stand_in.lacks && strcmp(name, stand_in.lacks) == 0) return NULL;
  for (size_t i = 0; i < COUNT(table); i++) {
    if (strcmp(name, table[i].name) == 0) return table[i].function;
  }
  return NULL;
}
