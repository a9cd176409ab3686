// What all kernels share: finding the communicator, reading tensors, and reporting a failure.
//
// A "kernel" here is PyTorch's word for the host function behind an operator. allsum/_ops.py has
// the schemas, and TORCH_BOX reads a kernel's arguments by the types of its parameters.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <initializer_list>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "allsum.h"

namespace allsum {

using torch::stable::Tensor;
using Library = torch::stable::detail::StableLibrary;
using OptionalTensor = std::optional<Tensor>;
using Dimensions = torch::headeronly::IntHeaderOnlyArrayRef;

// Ends the call with an error whose message is the parts, joined.
template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(const Parts &...parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::runtime_error(message.str());
}

// A tensor argument, whose properties are read once. For None, all but the name is zero.
struct Operand {
  const char *name;
  const Tensor *tensor = nullptr;
  void *data = nullptr;
  Dimensions sizes{}, strides{};
  size_t count = 0;
  size_t width = 0;  // of the last dimension
  size_t element_bytes = 0;
  int32_t torch_dtype = 0;
  allsum_dtype dtype{};  // ALLSUM_BYTE for any that the library cannot reduce

  explicit operator bool() const { return tensor != nullptr; }
};

struct Rows {
  void *data;
  size_t stride;  // in elements; 0 if dense
};

enum Access { kRead, kWritten };

struct Group {
  allsum_comm *comm;
  int rank, size, device;
};

class Call {
 public:
  Group group{};
  allsum_stream stream = nullptr;

  // Runs `launch(call)`, which checks the arguments and returns the library's status. Whatever
  // fails, the call is counted exactly once in the communicator's order.
  template <typename Launch>
  static void run(const char *name, const std::string &group_name, Launch launch) {
    Call call;
    try {
      call.begin(group_name);
      call.end(launch(call));
    } catch (const std::exception &error) {
      call.fail(name, error.what());
    }
  }

  Operand operand(const char *name, const Tensor &tensor) const;
  Operand operand(const char *name, const OptionalTensor &tensor) const {
    return tensor ? operand(name, *tensor) : Operand{name};
  }

  // `operand` as `count` rows of `width`. If no row stride describes it, they are a dense copy's.
  Rows rows(const Operand &operand, size_t count, size_t width, Access access);

  // The same for an input that has no stride in the library.
  const void *vector(const Operand &operand, size_t count) {
    return rows(operand, 1, count, kRead).data;
  }

  // Finds the communicator, and PyTorch's current stream on its device.
  void begin(std::string_view group_name);

  void skip() const;

 private:
  void end(allsum_status status);
  void fail(const char *name, const char *why) const;

  bool is_counted_ = false;
  std::vector<std::pair<Tensor, OptionalTensor>> copies_;  // each with the output that it is for
};

// The position of a string argument among `choices`.
int choose(const char *name, std::string_view text,
           std::initializer_list<std::string_view> choices);

// Arguments with the flags and methods of `options`, whose bits allsum/_options.py names.
allsum_args args_with(int64_t options);

void require_dtype(const Operand &operand, const Operand &like);

}  // namespace allsum
