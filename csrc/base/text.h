// Words and quantities as people type them: any letter case, and spaces around or before a unit.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
  const char *start;
  size_t length;
} allsum_text;

// For printf's "%.*s". Long texts are cut.
#define ALLSUM_SHOW(text) (int)((text).length < 60 ? (text).length : 60), (text).start

// Trimmed; NULL counts as empty.
allsum_text allsum_text_of(const char *string);
allsum_text allsum_trim(allsum_text text);

// Each removes what it returns from `rest`.
allsum_text allsum_take_word(allsum_text *rest);
allsum_text allsum_take_line(allsum_text *rest);  // ended by LF, CR LF or CR
allsum_text allsum_take_until(allsum_text *rest, char separator);

// '-' counts as '_'.
bool allsum_text_is(allsum_text text, const char *word);

bool allsum_parse_count(allsum_text text, uint64_t *count);
bool allsum_parse_bytes(allsum_text text, uint64_t *bytes);
bool allsum_parse_bytes_or_max(allsum_text text, uint64_t *bytes);
bool allsum_parse_milliseconds(allsum_text text, uint64_t *milliseconds);
bool allsum_parse_switch(allsum_text text, uint64_t *on);
