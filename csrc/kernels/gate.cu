// Waits in one warp until every rank has reached the call. The wide launch behind it then takes up
// SMs only while it works; csrc/comm/footprint.c says which communicators need that.
#include "csrc/kernels/launch.cuh"

// As much of a Variant as begin_launch needs.
struct Gate {
  static constexpr bool kHolds = false;
  static constexpr uint32_t kSureSteps = 0;
  static constexpr uint32_t kPossibleSteps = UINT32_MAX;
};

// One warp.
ALLSUM_KERNEL(allsum_gate, Args) {
  Launch launch = begin_launch<Gate>(args);
  send_header(args, launch);
  use_spare_time(args, launch);
  end_launch(args, launch);
  if (launch.failed) announce_failure(args, launch.epoch);
}
