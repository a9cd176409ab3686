// File descriptors that a forked child does not keep. A file lock lasts as long as any copy of its
// descriptor, so a child's copy would make a dead rank look alive.
#pragma once

// As shm_open for this user alone, dup and close.
int allsum_open_shared(const char *name, int flags);
int allsum_duplicate(int fd);
void allsum_close(int fd);
