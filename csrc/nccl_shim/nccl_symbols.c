#include "csrc/nccl_shim/nccl_symbols.h"

#include <dlfcn.h>
#include <link.h>
#include <stddef.h>
#include <stdint.h>

static uintptr_t nccl_code, nccl_code_bytes;

static int note_segment_of(struct dl_phdr_info *object, size_t bytes, void *function) {
  (void)bytes;
  for (int i = 0; i < object->dlpi_phnum; i++) {
    const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
    uintptr_t start = object->dlpi_addr + segment->p_vaddr;
    if (segment->p_type != PT_LOAD || (uintptr_t)function - start >= segment->p_memsz) continue;
    nccl_code = start;
    nccl_code_bytes = segment->p_memsz;
    return 1;
  }
  return 0;
}

// By soname, since RTLD_NEXT misses a library that was loaded locally, as Python's modules are.
void *shim_nccl_symbol(const char *name) {
  void *nccl = dlopen("libnccl.so.2", RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  if (!nccl) return NULL;
  void *function = dlsym(nccl, name);
  if (function && !nccl_code) dl_iterate_phdr(note_segment_of, function);
  dlclose(nccl);
  return function;
}

bool shim_is_nccl_code(const void *address) {
  return (uintptr_t)address - nccl_code < nccl_code_bytes;
}
