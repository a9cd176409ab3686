// Waits in one warp until every rank has reached the call. The wide launch behind it then takes up
// SMs only while it works; csrc/comm/footprint.h says which communicators need that.
#include "csrc/kernels/core/launch.cuh"

// As much of a Variant as begin_launch needs.
struct Gate {
  static constexpr bool kPrecomputesAddresses = false;
  static constexpr uint32_t kFixedFeatures = 0;
  static constexpr uint32_t kPossibleFeatures = UINT32_MAX;
};

// One warp.
ALLSUM_KERNEL(allsum_gate, Args) {
  Launch launch = begin_launch<Gate>(args);
  send_header(args, launch);
  trigger_pdl_if_early(args);
  check_overlap(args, launch);
  end_launch(args, launch);
  if (launch.failed) announce_failure(args, launch.epoch);
}
