// The scheduler orders all threads, which would hide every race from ThreadSanitizer. So the
// simulator is built without it, and hides its own calls into libc between these two.
#ifndef ALLSUM_SIM_SANITIZERS_H
#define ALLSUM_SIM_SANITIZERS_H

void sim_hide_from_tsan(void);
void sim_show_to_tsan(void);

#endif  // ALLSUM_SIM_SANITIZERS_H
