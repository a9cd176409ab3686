// How one rank ends the whole job.
#pragma once

#include <stdatomic.h>

// In a rank's process, the flag that all ranks of the job share.
extern atomic_bool *job_has_failed;

// Ends this process as a failure, and with it the ranks that wait for it.
_Noreturn void job_fail(void);

// The same, after printing a line to stderr.
__attribute__((format(printf, 1, 2))) _Noreturn void job_fail_with(const char *format, ...);
