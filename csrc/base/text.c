// ASCII throughout, whatever the caller's locale.
#include "csrc/base/text.h"

#include <string.h>

typedef struct {
  const char *name;
  uint64_t value;
} unit;

static bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
static bool ends_line(char c) { return c == '\r' || c == '\n'; }
static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static allsum_text take(allsum_text *rest, size_t length) {
  allsum_text taken = {rest->start, length};
  *rest = (allsum_text){rest->start + length, rest->length - length};
  return taken;
}

allsum_text allsum_trim(allsum_text text) {
  while (text.length && is_space(text.start[0])) take(&text, 1);
  while (text.length && is_space(text.start[text.length - 1])) text.length--;
  return text;
}

allsum_text allsum_text_of(const char *string) {
  return allsum_trim((allsum_text){string ? string : "", string ? strlen(string) : 0});
}

allsum_text allsum_take_word(allsum_text *rest) {
  *rest = allsum_trim(*rest);
  size_t length = 0;
  while (length < rest->length && !is_space(rest->start[length])) length++;
  return take(rest, length);
}

static void skip(allsum_text *rest, char c) {
  if (rest->length && rest->start[0] == c) take(rest, 1);
}

allsum_text allsum_take_line(allsum_text *rest) {
  size_t length = 0;
  while (length < rest->length && !ends_line(rest->start[length])) length++;
  allsum_text line = take(rest, length);
  skip(rest, '\r');
  skip(rest, '\n');
  return line;
}

allsum_text allsum_take_until(allsum_text *rest, char separator) {
  const char *end = memchr(rest->start, separator, rest->length);
  allsum_text taken = take(rest, end ? (size_t)(end - rest->start) : rest->length);
  if (end) take(rest, 1);
  return taken;
}

bool allsum_text_is(allsum_text text, const char *word) {
  if (text.length != strlen(word)) return false;
  for (size_t i = 0; i < text.length; i++) {
    int c = (unsigned char)text.start[i];
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
    if ((c == '-' ? '_' : c) != word[i]) return false;
  }
  return true;
}

static bool find_unit(allsum_text text, const unit *units, uint64_t *value) {
  while (units->name && !allsum_text_is(allsum_trim(text), units->name)) units++;
  *value = units->value;
  return units->name != NULL;
}

static bool take_digits(allsum_text *text, uint64_t *number, uint64_t *scale) {
  size_t digits = 0;
  for (; text->length && is_digit(text->start[0]); digits++) {
    if (*number > UINT64_MAX / 100 || *scale > UINT64_MAX / 100) return false;
    *number = *number * 10 + (uint64_t)(take(text, 1).start[0] - '0');
    *scale *= 10;
  }
  return digits > 0;
}

// A decimal number and a unit. A fraction of a larger unit, as in 1.3G, is rounded down.
static bool parse_quantity(allsum_text text, const unit *units, uint64_t *quantity) {
  uint64_t number = 0;
  uint64_t whole_scale = 1;
  uint64_t divisor = 1;
  uint64_t factor = 0;
  text = allsum_trim(text);
  if (!take_digits(&text, &number, &whole_scale)) return false;
  if (text.length && text.start[0] == '.') {
    take(&text, 1);
    if (!take_digits(&text, &number, &divisor)) return false;
  }
  if (!find_unit(text, units, &factor) || __builtin_mul_overflow(number, factor, &number)) {
    return false;
  }
  *quantity = number / divisor;
  return number % divisor == 0 || factor > 1;
}

bool allsum_parse_count(allsum_text text, uint64_t *count) {
  static const unit units[] = {{"", 1}, {NULL, 0}};
  return parse_quantity(text, units, count);
}

bool allsum_parse_bytes(allsum_text text, uint64_t *bytes) {
  static const unit units[] = {{"", 1},         {"b", 1},         {"k", 1 << 10},
                               {"kb", 1 << 10}, {"kib", 1 << 10}, {"m", 1 << 20},
                               {"mb", 1 << 20}, {"mib", 1 << 20}, {"g", 1 << 30},
                               {"gb", 1 << 30}, {"gib", 1 << 30}, {NULL, 0}};
  return parse_quantity(text, units, bytes);
}

bool allsum_parse_bytes_or_max(allsum_text text, uint64_t *bytes) {
  *bytes = UINT64_MAX;
  return allsum_text_is(text, "max") || allsum_parse_bytes(text, bytes);
}

bool allsum_parse_milliseconds(allsum_text text, uint64_t *milliseconds) {
  static const unit units[] = {{"ms", 1},      {"s", 1000},    {"sec", 1000}, {"m", 60000},
                               {"min", 60000}, {"h", 3600000}, {NULL, 0}};
  return parse_quantity(text, units, milliseconds);
}

bool allsum_parse_switch(allsum_text text, uint64_t *on) {
  static const unit words[] = {{"1", 1},   {"on", 1},    {"true", 1}, {"yes", 1}, {"0", 0},
                               {"off", 0}, {"false", 0}, {"no", 0},   {NULL, 0}};
  return find_unit(text, words, on);
}
