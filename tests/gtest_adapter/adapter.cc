// Hands the C tests to GoogleTest.
#define GTEST_DONT_DEFINE_TEST 1
#include <gtest/gtest.h>
#include <unistd.h>

#include <csetjmp>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "tests/gtest_adapter/test.h"

namespace {

std::jmp_buf test_end;  // C frames cannot be unwound by an exception
pid_t test_thread;
thread_local void (*end_this_rank)();

class CTest : public testing::Test {
 public:
  CTest(void (*body)(int), int parameter) : body_(body), parameter_(parameter) {}

 private:
  void TestBody() override {
    test_thread = gettid();
    if (setjmp(test_end) == 0) body_(parameter_);  // NOLINT(cert-err52-cpp)
  }

  void (*body_)(int);
  int parameter_;
};

void MarkSkipped(const char *reason) { GTEST_SKIP() << reason; }

}  // namespace

void test_register(const char *suite, const char *name, void (*body)(int), int parameter,
                   const char *file, int line) {
  testing::RegisterTest(suite, name, nullptr, nullptr, file, line,
                        [=]() -> testing::Test * { return new CTest(body, parameter); });
}

void test_fail(const char *file, int line, const char *format, ...) {  // NOLINT(cert-dcl50-cpp)
  char message[2048];
  va_list arguments;
  va_start(arguments, format);
  (void)std::vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  if (end_this_rank != nullptr || gettid() != test_thread) {
    (void)std::fprintf(stderr, "%s:%d: Failure\n%s\n", file, line, message);
    if (end_this_rank != nullptr) end_this_rank();
    _exit(EXIT_FAILURE);
  }
  ADD_FAILURE_AT(file, line) << message;
  std::longjmp(test_end, 1);  // NOLINT(cert-err52-cpp)
}

void test_skip(const char *reason) {
  MarkSkipped(reason);
  std::longjmp(test_end, 1);  // NOLINT(cert-err52-cpp)
}

void test_on_rank(void (*end_rank)()) { end_this_rank = end_rank; }

int main(int argc, char **argv) {
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
