// The scheduler orders all threads, which would hide every race from ThreadSanitizer. So the
// simulator is built without it, and hides its own calls into libc between these two.
#pragma once

void sim_hide_from_tsan(void);
void sim_show_to_tsan(void);
