#include "tools/cli/machine.h"

#include <stdio.h>
#include <stdlib.h>

#include "support/launcher/backend.h"
#include "support/launcher/gpu.h"

enum { DEADLINE_S = 120 };

static int run_in_child(int (*main)(int index, void *arg)) {
  int result = 0;
  job_run_processes(1, main, NULL, DEADLINE_S, &result);
  if (result != JOB_KILLED) return result;
  (void)fputs("The NVIDIA driver crashed or did not answer.\n", stderr);
  exit(EXIT_FAILURE);
}

static int count_or_explain(int index, void *arg) {
  (void)index, (void)arg;
  bool loaded = allsum_driver_load() == ALLSUM_OK;
  int gpus = loaded ? gpu_count() : 0;
  if (gpus > 0) return gpus;
  (void)fprintf(stderr, "Cannot use a GPU: %s.\n",
                loaded ? "the NVIDIA driver is too old for this tool" : allsum_last_error());
  return 0;
}

int machine_require_gpus(void) {
  int gpus = run_in_child(count_or_explain);
  if (gpus == 0) exit(EXIT_FAILURE);
  return gpus;
}

int machine_default_ranks(int gpus) {
  return gpus < 2 ? 2 : gpus > ALLSUM_MAX_RANKS ? ALLSUM_MAX_RANKS : gpus;
}

static int attribute(CUdevice device, CUdevice_attribute which) {
  int value = 0;
  CU_CHECK(DeviceGetAttribute, &value, which, device);
  return value;
}

static void print_gpu(int gpu) {
  CUdevice device = 0;
  char name[64];
  char bus[32];
  CU_CHECK(DeviceGet, &device, gpu);
  CU_CHECK(DeviceGetName, name, sizeof name, device);
  CU_CHECK(DeviceGetPCIBusId, bus, sizeof bus, device);
  printf("  %2d  %s, sm_%d%d, %d SMs, PCI %s, ", gpu, name,
         attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
         attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
         attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), bus);
  int node = attribute(device, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID);
  if (node < 0) {
    printf("no NUMA node\n");
  } else {
    printf("NUMA node %d\n", node);
  }
}

static void print_links(int gpus) {
  static const char *const names[] = {
      [GPU_NO_LINK] = "none", [GPU_PCIE] = "PCIe", [GPU_NVLINK] = "NVLink"};
  bool seen[sizeof names / sizeof *names] = {false};
  printf("\nLinks\n    ");
  for (int to = 0; to < gpus; to++) printf(" %6d", to);
  for (int from = 0; from < gpus; from++) {
    printf("\n  %2d", from);
    for (int to = 0; to < gpus; to++) {
      gpu_link link = from == to ? GPU_NVLINK : gpu_link_between(from, to);
      seen[link] = true;
      printf(" %6s", from == to ? "-" : names[link]);
    }
  }
  printf("\n");
  if (seen[GPU_PCIE]) printf("  The default choices assume NVLink. On PCIe, run allsum-tune.\n");
  if (seen[GPU_NO_LINK])
    printf("  Without peer access, ranks exchange through host memory, which is slower.\n");
}

static int print_all(int index, void *arg) {
  (void)index, (void)arg;
  int gpus = gpu_count();
  int driver = 0;
  int version = allsum_version();
  if (gpus == 0) return EXIT_FAILURE;
  CU_CHECK(DriverGetVersion, &driver);
  printf("allsum %d.%d.%d, built for CUDA %d.%d; the %s supports CUDA %d.%d\n\nGPUs\n",
         version / 10000, version / 100 % 100, version % 100, CUDA_VERSION / 1000,
         CUDA_VERSION % 1000 / 10, job_is_simulated() ? "CPU simulator" : "driver", driver / 1000,
         driver % 1000 / 10);
  for (int gpu = 0; gpu < gpus; gpu++) print_gpu(gpu);
  if (gpus > 1) print_links(gpus);
  return EXIT_SUCCESS;
}

void machine_print(void) {
  if (run_in_child(print_all) != EXIT_SUCCESS) exit(EXIT_FAILURE);
}
