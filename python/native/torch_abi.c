#include "python/native/torch_abi.h"

#include <dlfcn.h>

torch_functions torch;

const char *torch_load(void *library) {
  const struct {
    void *slot;
    const char *name;
  } required[] = {
      {&torch.open_library, "aoti_torch_library_init_impl"},
      {&torch.implement, "torch_library_impl"},
      {&torch.check, "aoti_torch_check"},
      {&torch.text, "torch_string_c_str"},
      {&torch.delete_string, "torch_delete_string"},
      {&torch.delete_tensor, "aoti_torch_delete_tensor_object"},
      {&torch.delete_optional, "_ZdlPv"},  // operator delete: PyTorch boxes an optional with new
      {&torch.data, "aoti_torch_get_data_ptr"},
      {&torch.dim, "aoti_torch_get_dim"},
      {&torch.sizes, "aoti_torch_get_sizes"},
      {&torch.strides, "aoti_torch_get_strides"},
      {&torch.dtype, "aoti_torch_get_dtype"},
      {&torch.device_type, "aoti_torch_get_device_type"},
      {&torch.device_index, "aoti_torch_get_device_index"},
      {&torch.element_bytes, "aoti_torch_dtype_element_size"},
      {&torch.empty, "aoti_torch_empty_strided"},
      {&torch.copy, "aoti_torch_copy_"},
      {&torch.cpu, "aoti_torch_device_type_cpu"},
      {&torch.float16, "aoti_torch_dtype_float16"},
      {&torch.bfloat16, "aoti_torch_dtype_bfloat16"},
      {&torch.float32, "aoti_torch_dtype_float32"},
      {&torch.int32, "aoti_torch_dtype_int32"},
      {&torch.int64, "aoti_torch_dtype_int64"},
  };
  for (size_t i = 0; i < sizeof required / sizeof *required; i++) {
    void *function = dlsym(library, required[i].name);
    if (!function) return required[i].name;
    *(void **)required[i].slot = function;
  }
  *(void **)&torch.current_stream = dlsym(library, "aoti_torch_get_current_cuda_stream");
  return NULL;
}
