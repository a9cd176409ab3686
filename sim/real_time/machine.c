// Process i locks byte i of the file for as long as it lives. A forked child inherits no such lock.
#include "sim/real_time/machine.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "csrc/base/arithmetic.h"
#include "sim/gpu/grid.h"
#include "sim/gpu/memory.h"

// The shared state holds pointers. Linux places nothing near this address of its own accord.
#define BASE_ADDRESS ((char *)(UINT64_C(1) << 45))
#define FILE_BYTES (2 * SIM_ARENA_BYTES)

enum { LARGEST_PAGE = 64 << 10 };

static struct {
  bool is_set_up;
  pthread_mutex_t lock;
  bool is_present[SIM_MAX_PROCESSES];
} *machine;

static int file = -1;
static pid_t member;

static void open_file(void) {
  const char *path = getenv("ALLSUM_SIM_MACHINE");
  file = open(path ? path : "", O_RDWR | O_CLOEXEC);
  sim_require_os(file >= 0 && ftruncate(file, FILE_BYTES) == 0, "use the file ALLSUM_SIM_MACHINE");
}

// Every process asks for the same sizes in the same order, and so gets the same memory.
void *sim_map_shared(size_t bytes) {
  static size_t used;
  if (file < 0) open_file();
  void *memory = mmap(BASE_ADDRESS + used, bytes, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_FIXED_NOREPLACE, file, (off_t)used);
  sim_require_os(memory == BASE_ADDRESS + used, "map the machine at its fixed address");
  used += ROUND_UP(bytes, LARGEST_PAGE);
  return memory;
}

void sim_lock_machine(void) {
  if (pthread_mutex_lock(&machine->lock) == EOWNERDEAD) pthread_mutex_consistent(&machine->lock);
}

void sim_unlock_machine(void) { pthread_mutex_unlock(&machine->lock); }

static struct flock byte_of(int process) {
  return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = process, .l_len = 1};
}

static bool is_alive(int process) {
  struct flock byte = byte_of(process);
  sim_require_os(fcntl(file, F_GETLK, &byte) == 0, "test a process's lock");
  return byte.l_type != F_UNLCK;
}

void sim_reap_processes(void) {
  for (int process = 0; process < SIM_MAX_PROCESSES; process++) {
    if (!machine->is_present[process] || process == sim_process || is_alive(process)) continue;
    machine->is_present[process] = false;
    sim_release_sms_of(process);
    sim_close_imports_of(process);
    sim_disown_allocations_of(process);
  }
}

static void set_up(void) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&machine->lock, &attributes);
  pthread_mutexattr_destroy(&attributes);
  sim_world_begin(0);
  machine->is_set_up = true;
}

// The byte after the processes' own keeps two of them from doing this at once.
static void set_up_if_first(void) {
  struct flock byte = byte_of(SIM_MAX_PROCESSES);
  while (fcntl(file, F_SETLKW, &byte) != 0) sim_require_os(errno == EINTR, "lock the machine");
  if (!machine->is_set_up) set_up();
  byte.l_type = F_UNLCK;
  sim_require_os(fcntl(file, F_SETLK, &byte) == 0, "unlock the machine");
}

static void take_free_index(void) {
  sim_process = SIM_NONE;
  sim_reap_processes();
  int index = 0;
  while (index < SIM_MAX_PROCESSES && machine->is_present[index]) index++;
  if (index == SIM_MAX_PROCESSES) sim_fault("more than %d processes", SIM_MAX_PROCESSES);
  struct flock byte = byte_of(index);
  sim_require_os(fcntl(file, F_SETLK, &byte) == 0, "take this process's lock");
  machine->is_present[index] = true;
  sim_process = index;
}

static void join(void) {
  machine = sim_map_shared(sizeof *machine);
  sim_memory_begin();
  set_up_if_first();
  sim_lock_machine();
  take_free_index();
  sim_unlock_machine();
  member = getpid();
}

void sim_join_machine(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, join);
}

bool sim_has_joined(void) { return member == getpid(); }
