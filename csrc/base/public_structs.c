#include "csrc/base/public_structs.h"

void allsum_explain_struct(const size_t *tag, size_t size, const char *name) {
  if (!tag) {
    allsum_set_error("%s is NULL", name);
    return;
  }
  char capitals[16] = "";
  for (size_t i = 0; name[i]; i++) capitals[i] = (char)(name[i] - 'a' + 'A');
  allsum_set_error(
      "%s->struct_size is %zu, not %zu; start from ALLSUM_%s_INIT, of a header no newer than this "
      "library",
      name, *tag, size, capitals);
}
