// Replaces a file all at once, or leaves it as it was.
#pragma once

#include "allsum.h"

// Finds the usual reasons why save_text would fail, before a long time is spent on the text.
allsum_status save_check(const char *path);

allsum_status save_text(const char *path, const char *text);
