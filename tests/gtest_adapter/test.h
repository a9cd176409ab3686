// Tests in C, run by GoogleTest.
//
//   TEST(suite, name) { CHECK(condition); }
//
// A failed check ends the test. In a rank's process it ends that process, which fails the test too.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

// Registers `body(parameter)` as the test suite.name.
void test_register(const char *suite, const char *name, void (*body)(int parameter), int parameter,
                   const char *file, int line);

__attribute__((noreturn, format(printf, 3, 4))) void test_fail(const char *file, int line,
                                                               const char *format, ...);
__attribute__((noreturn)) void test_skip(const char *reason);

// Says how a failed check ends this thread's rank.
void test_on_rank(void (*end_rank)(void));

#ifdef __cplusplus
}
#endif

// Runs before main, to call test_register.
#define TEST_REGISTRAR(name) __attribute__((constructor)) static void name(void)

#define TEST(suite, name)                                                \
  static void suite##_##name(int parameter);                             \
  TEST_REGISTRAR(register_##suite##_##name) {                            \
    test_register(#suite, #name, suite##_##name, 0, __FILE__, __LINE__); \
  }                                                                      \
  static void suite##_##name(__attribute__((unused)) int parameter)

#define CHECKF(condition, ...) ((condition) ? (void)0 : test_fail(__FILE__, __LINE__, __VA_ARGS__))
#define CHECK(condition) CHECKF(condition, "%s", #condition)
#define SKIP(reason) test_skip(reason)
