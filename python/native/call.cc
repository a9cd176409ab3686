#include "python/native/call.h"

#include <torch/csrc/stable/ops.h>

#include <cstdio>
#include <map>
#include <mutex>

// PyTorch's builds for the CPU lack it, and the package must still load beside them.
#pragma weak aoti_torch_get_current_cuda_stream

namespace allsum {
namespace {

// Communicators by name, since a graph can hold no pointer.
struct Groups {
  std::mutex mutex;  // kernels run without the GIL
  std::map<std::string, Group, std::less<>> by_name;
};

Groups &groups() {
  static auto *instance = new Groups;  // never deleted: a daemon thread may call during exit
  return *instance;
}

Group find_group(std::string_view name) {
  std::lock_guard lock(groups().mutex);
  auto found = groups().by_name.find(name);
  if (found == groups().by_name.end()) {
    refuse("no communicator is named '", name, "'; allsum.init makes one");
  }
  return found->second;
}

allsum_dtype library_dtype(int32_t dtype) {
  if (dtype == aoti_torch_dtype_bfloat16()) return ALLSUM_BFLOAT16;
  if (dtype == aoti_torch_dtype_float16()) return ALLSUM_FLOAT16;
  if (dtype == aoti_torch_dtype_float32()) return ALLSUM_FLOAT32;
  if (dtype == aoti_torch_dtype_int32()) return ALLSUM_INT32;
  return dtype == aoti_torch_dtype_int64() ? ALLSUM_INT64 : ALLSUM_BYTE;
}

// Whether the first `dim` dimensions act as a single one, whose elements lie `stride` apart.
bool collapses(const Operand &operand, size_t dim, int64_t stride) {
  for (size_t d = dim; d-- > 0; stride *= operand.sizes[d]) {
    if (operand.sizes[d] != 1 && operand.strides[d] != stride) return false;
  }
  return true;
}

// 0 if no single stride leads from row to row.
size_t row_stride(const Operand &operand, size_t width) {
  if (operand.width != width || (width > 1 && operand.strides.back() != 1)) return 0;
  size_t leading = operand.sizes.size() - 1;
  while (leading > 0 && operand.sizes[leading - 1] == 1) leading--;
  int64_t stride = leading ? operand.strides[leading - 1] : 0;
  return stride >= int64_t(width) && collapses(operand, leading, stride) ? stride : 0;
}

}  // namespace

void Call::begin(std::string_view group_name) {
  group = find_group(group_name);
  if (group.device < 0) return;  // the simulator's, which takes CPU tensors
  void *current = nullptr;
  if (!aoti_torch_get_current_cuda_stream ||
      aoti_torch_get_current_cuda_stream(group.device, &current) != AOTI_TORCH_SUCCESS) {
    refuse("PyTorch has no current stream on cuda:", group.device);
  }
  stream = static_cast<allsum_stream>(current);
}

void Call::end(allsum_status status) {
  is_counted_ = true;  // the library also counts the calls that it refuses
  if (status != ALLSUM_OK) refuse(allsum_status_name(status), ": ", allsum_last_error());
  for (const auto &[copy, output] : copies_) {
    if (output && aoti_torch_copy_(output->get(), copy.get(), 0) != AOTI_TORCH_SUCCESS) {
      refuse("PyTorch could not write a strided output");
    }
  }
}

// A skip that fails leaves the communicator failed, which its next call reports.
void Call::skip() const {
  if (group.comm && !is_counted_) allsum_skip(group.comm, stream);
}

void Call::fail(const char *name, const char *why) const {
  skip();
  // allsum/_skip.py skips for any error without this prefix, such as one from TORCH_BOX.
  char message[640];
  snprintf(message, sizeof message, "allsum::%s: %s", name, why);
  aoti_torch_check(false, name, __FILE__, __LINE__, message);  // throws PyTorch's own exception
}

Operand Call::operand(const char *name, const Tensor &tensor) const {
  Operand result{name, &tensor};
  try {
    result.data = tensor.data_ptr();
    result.sizes = tensor.sizes();
    result.strides = tensor.strides();
    // Tensor::scalar_type knows only some dtypes, and the collectives that move data take all.
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(tensor.get(), &result.torch_dtype));
  } catch (const std::runtime_error &) {
    refuse(name, " is no ordinary tensor with memory of its own");
  }
  result.count = tensor.numel();
  result.width = result.sizes.empty() ? 1 : result.sizes.back();
  result.element_bytes = aoti_torch_dtype_element_size(result.torch_dtype);
  result.dtype = library_dtype(result.torch_dtype);
  if (tensor.is_cpu()) {
    if (group.device >= 0) refuse(name, " is on the CPU, not on cuda:", group.device);
  } else if (tensor.get_device_index() != group.device) {
    refuse(name, " is on cuda:", tensor.get_device_index(), ", not on cuda:", group.device);
  }
  return result;
}

Rows Call::rows(const Operand &operand, size_t count, size_t width, Access access) {
  if (operand && operand.count != count * width) {
    refuse(operand.name, " has ", operand.count, " elements, not ", count, " rows of ", width);
  }
  if (operand.count == 0) return {};
  if (collapses(operand, operand.sizes.size(), 1)) return {operand.data, 0};
  if (size_t stride = row_stride(operand, width)) return {operand.data, stride};
  try {
    // An output is copied too, since a rank that is not the root leaves it as it was.
    copies_.emplace_back(torch::stable::contiguous(*operand.tensor),
                         access == kWritten ? OptionalTensor(*operand.tensor) : std::nullopt);
    return {copies_.back().first.data_ptr(), 0};
  } catch (const std::runtime_error &) {
    refuse("PyTorch could not make a dense copy of ", operand.name);
  }
}

int choose(const char *name, std::string_view text,
           std::initializer_list<std::string_view> choices) {
  for (const auto &choice : choices) {
    if (choice == text) return int(&choice - choices.begin());
  }
  std::string list;
  for (auto choice : choices) list.append(list.empty() ? "'" : ", '").append(choice).append("'");
  refuse(name, " is '", text, "', which is none of ", list);
}

allsum_args args_with(int64_t options) {
  if (options >> 16) refuse("options is 0x", std::hex, options, ", which has unknown bits");
  // Bit n of a field of four stands for the enum's value n + 1, so two choices show as two bits.
  auto choice = [&](int field, const char *name) {
    int bits = int(options >> 4 * field & 15);
    if (bits & (bits - 1)) refuse("options names more than one ", name);
    return __builtin_ffs(bits);
  };
  allsum_args args = ALLSUM_ARGS_INIT;
  args.flags = options & 15;
  args.algorithm = allsum_algorithm(choice(1, "algorithm"));
  args.transfer = allsum_transfer(choice(2, "transfer"));
  args.compression = allsum_compression(choice(3, "compression"));
  return args;
}

void require_dtype(const Operand &operand, const Operand &like) {
  if (operand && operand.torch_dtype != like.torch_dtype) {
    refuse(operand.name, " must have the dtype of ", like.name);
  }
}

// ---- Called through ctypes, so no exception may leave them --------------------------------------
#pragma GCC visibility push(default)

// Lets operators find `comm` by a name that no other has. Fails only for want of memory.
extern "C" bool allsum_torch_add_group(const char *name, allsum_comm *comm) try {
  allsum_info info = ALLSUM_INFO_INIT;
  allsum_comm_info(comm, &info);
  std::lock_guard lock(groups().mutex);
  groups().by_name[name] = {comm, info.rank, info.size, info.device};
  return true;
} catch (const std::bad_alloc &) {
  return false;
}

extern "C" void allsum_torch_remove_group(const char *name) {
  std::lock_guard lock(groups().mutex);
  auto found = groups().by_name.find(name);
  if (found != groups().by_name.end()) groups().by_name.erase(found);
}

// allsum_skip on PyTorch's current stream. Does nothing if no communicator has that name.
extern "C" void allsum_torch_skip(const char *name) {
  Call call;
  try {
    call.begin(name);
  } catch (const std::exception &) {  // NOLINT(bugprone-empty-catch): the caller has its own error
  }
  call.skip();
}

#pragma GCC visibility pop

}  // namespace allsum
